"""The examples of the baseline through Opik's API, and what looking back costs."""

import pytest

from opik_gate.sandbox.snapshots import take_snapshot
from opik_gate.sandbox.web import json_reply
from tests.decision.examples import COMPARE, EXAMPLES, commit, runs
from tests.helpers import SAFETY, accepting, as_json, assert_blocked, cli, ids, verify
from tests.seed import SeededSuite, evaluators

cases = pytest.mark.parametrize


@cases("name", EXAMPLES)
def test_examples(sandbox, name):
    example = EXAMPLES[name]
    result = verify(**example.play(accepting(SeededSuite(sandbox, trials=example.trials))) or {})
    assert result["status"] == example.status
    assert len(result["regressions"]) == example.regressions
    assert len(result["still_failing"]) == example.still_failing


def test_a_regression_names_its_last_pass_and_its_first_failure_with_their_commits(suite):
    made = [
        suite.run({0: outcome}, name=sha, metadata=commit(sha * 3))
        for outcome, sha in zip("PPFF", "abcd", strict=True)
    ]
    [regression] = verify()["regressions"]
    assert regression["last_passed"] == {"experiment_id": made[1], "name": "b", "commit": "bbb"}
    assert regression["failing_since"] == {"experiment_id": made[2], "name": "c", "commit": "ccc"}
    shown = cli("verify", "suite").stdout
    assert "Last passed in b (commit bbb), failing since c (commit ccc)" in shown


def test_two_named_runs_read_no_history_and_say_that_the_baseline_was_held(sandbox, suite):
    _, held = runs(suite, "P F")
    verify("suite", "--record")
    candidate = suite.run({0: "F"})
    sandbox.requests.clear()
    result = verify(held, candidate)
    assert (result["status"], result["baseline_reason"]) == ("ship", "named")
    assert "was itself held" in result["notes"][0]
    assert not any(request.path.endswith("/experiments") for request in sandbox.requests)
    suite.tag(0, "safety")
    assert verify(held, candidate)["status"] == "needs_review"


def test_the_report_says_when_a_run_names_no_commit_or_has_no_main(suite):
    runs(suite, "P P", metadata={"branch": "develop"})
    notes = " ".join(verify()["notes"])
    assert "names no commit" in notes
    assert "develop is its own history" in notes


@cases("accepted", [False, True])
def test_300_items_with_five_old_failures_and_25_runs_take_at_most_20_requests(sandbox, accepted):
    suite = accepting(SeededSuite(sandbox, items=300))
    suite.clock += 80_000  # recent enough to be checked for lag
    made = [suite.run(dict.fromkeys(range(5), "F"), metadata=commit(str(n))) for n in range(26)]
    if accepted:
        suite.accept(made[0])
    sandbox.requests.clear()
    result = verify()
    assert result["status"] == "ship"
    assert len(result["still_failing"]) == 5
    assert len(sandbox.requests) <= 20


def look_back_queries(sandbox):
    rows = [request for request in sandbox.requests if "/experiments/items" in request.path]
    return rows[1:]  # the first is for the candidate, the baseline and the oldest run


@cases(("failing", "by_item"), [(1, True), (3, False)])
def test_few_items_are_asked_for_by_id_and_many_at_once(sandbox, suite, failing, by_item):
    suite.grow(300), suite.run(), suite.run()
    for _ in range(2):
        suite.run(dict.fromkeys(range(failing), "F"))
    assert len(verify()["regressions"]) == failing
    assert ["filters" in query.query for query in look_back_queries(sandbox)] == [by_item]


def test_nothing_is_looked_up_when_nothing_fails(sandbox, suite):
    suite.grow(300), runs(suite, "P F F F P")
    assert (verify()["status"], look_back_queries(sandbox)) == ("ship", [])


def test_an_id_filter_that_finds_nothing_is_not_taken_for_never_passed(sandbox, suite):
    suite.grow(300), runs(suite, "F P F F")
    nothing = json_reply({"total": 0, "content": []})
    sandbox.fault = lambda r, serve: nothing if '"id"' in r.query.get("filters", "") else serve()
    assert verify()["status"] == "hold"


@cases("edit", [{"data": {"input": "other words"}}, {"evaluators": evaluators("Is short")}])
def test_a_pass_before_an_edit_is_told_from_one_after_it(suite, edit):
    suite.run()
    suite.grow(0)
    items = suite.dataset.versions[-1].items
    items[suite.item_ids[0]] = items[suite.item_ids[0]] | edit
    runs(suite, "F F")
    result = verify(**COMPARE)
    assert (result["status"], ids(result["review_items"])) == ("needs_review", suite.item_ids[:1])
    assert "forgives its latency and cost and 1 failing item" in result["next_step"]


def test_a_pass_under_another_judge_is_told_by_its_spans(suite):
    suite.run(judge_model="gpt-4o")
    runs(suite, "F F")
    assert "under other" in verify()["review_items"][0]["why"]


@cases("item", [SAFETY, {"evaluators": []}])
def test_an_item_added_in_the_ui_that_always_crashes_shows_its_exception(sandbox, item):
    suite = SeededSuite(sandbox, items=[item] + [{}] * 11)
    runs(suite, "C C C")
    result = verify()
    assert result["status"] == "needs_review"
    assert "KeyError: 'input'" in result["review_items"][0]["why"]


def test_a_crashed_trial_whose_trace_was_deleted(sandbox, suite):
    suite.run()
    [trace] = suite.traces(suite.run({0: "C"}), 0)
    del sandbox.store.traces[trace], sandbox.store.spans[trace]
    result = verify()
    assert "trace was deleted" in result["review_items"][0]["why"]
    assert "Run the suite again" in result["next_step"]


def delete_traces(suite, run):
    for trace in suite.traces(run):
        del suite.store.traces[trace], suite.store.spans[trace]
    take_snapshot(suite.store, suite.store.experiments[run])


def test_a_candidate_whose_traces_were_deleted(suite):
    suite.run()
    delete_traces(suite, suite.run())
    assert_blocked(verify(), "its traces were deleted", "Run the suite again")
    suite.run()
    assert verify()["status"] == "ship"


def test_a_deleted_project_is_named_and_its_remedies_work(sandbox, suite):
    suite.run(), suite.run()
    verify("suite", "--record")
    suite.run()
    sandbox.store.projects.clear()
    sandbox.store.cache.clear()
    assert_blocked(verify(), "project that held the traces", "Run the suite again")
    fresh = suite.run()
    assert_blocked(verify(), "project that held the traces", f"accept {fresh}")
    assert as_json("accept", fresh, "--reason", "a new start")["status"] == "accepted"
    assert verify()["status"] == "ship"
