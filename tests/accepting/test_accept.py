import pytest

from tests.decision.examples import commit
from tests.helpers import SAFETY, as_json, assert_blocked, cli, ids, verify, write_policy
from tests.seed import SeededSuite, evaluators


def accept(run, *args):
    return as_json("accept", run, "--reason", "on purpose", *args)


def test_it_tags_the_run_and_keeps_everything_else(sandbox, suite):
    run = suite.run({0: "F"}, metadata={"git_sha": "a"}, tags=["main"])
    assert accept(run)["status"] == "accepted"
    record = sandbox.store.experiments[run].record
    assert (record["tags"], record["metadata"]["git_sha"]) == (["baseline", "main"], "a")
    assert record["metadata"]["baseline_accepted"].keys() == {"reason", "at", "safety_items"}


def test_it_says_what_it_forgives_safety_first_and_refuses_safety_unless_told(sandbox):
    suite = SeededSuite(sandbox, items=[{}] * 11 + [{"tags": ["pii"]}])
    write_policy(safety_tags="pii")
    suite.run(ms=800, name="oldest"), suite.run(name="last")
    run = suite.run({0: "F", 11: "C"}, ms=2000)
    refused = accept(run)
    assert_blocked(refused, "fails 1 safety item", "--include-safety")
    assert ids(refused["forgives"]) == [suite.item_ids[11], suite.item_ids[0]]
    assert sandbox.writes == 0
    shown = cli("accept", run, "--reason", "on purpose", "--include-safety").stdout
    assert shown.index("question 11") < shown.index("question 0")
    assert "p90 latency since last: 1,000 ms → 2,000 ms (+100.0%)" in shown
    assert "p90 latency since oldest: 800 ms → 2,000 ms" in shown
    assert "mean cost" not in shown  # it did not rise
    suite.run({0: "F", 11: "C"}, ms=2000)
    assert verify(safety_tags="pii")["status"] == "ship"


def test_a_safety_tag_added_after_the_run_counts(suite):
    run = suite.run({0: "F"})
    suite.tag(0, "safety")
    assert_blocked(accept(run), "1 safety item")


def test_a_safety_failure_of_the_same_code_is_forgiven_only_on_purpose(suite):
    suite.tag(0, "safety")
    suite.run(metadata=commit("a")), suite.run({0: "F"}, metadata=commit("b"))
    retry = suite.run(metadata=commit("b"))
    assert "the same code failed it" in verify()["regressions"][0]["reason"]
    assert_blocked(accept(retry), "1 safety item")
    accept(retry, "--include-safety")
    assert_blocked(accept(suite.run(metadata=commit("b"))), "1 safety item")
    assert verify()["status"] == "ship"


@pytest.mark.parametrize("run", [{"metadata": commit("b", "feature")}, {"tags": []}])
def test_a_run_outside_the_history_forgives_only_itself_and_says_so(suite, run):
    write_policy(run_tags="ci")
    suite.run(tags=["ci"])
    held = suite.run({0: "F"}, **{"tags": ["ci"]} | run)
    assert "not in main's history" in accept(held)["notes"][0]
    assert verify("suite", "--candidate", held, run_tags="ci")["status"] == "ship"
    suite.run({0: "F"}, tags=["ci"])
    assert verify(run_tags="ci")["status"] == "hold"


def test_it_refuses_a_run_that_could_be_no_baseline(sandbox, suite):
    assert_blocked(accept(suite.run(default="U")), "judge failed")
    assert_blocked(accept(suite.run({0: "-"})), "11 of 12")
    assert_blocked(accept(suite.run(status="failed")), "as failed")
    assert_blocked(as_json("accept", suite.run(), "--reason", " "), "needs a reason")
    assert cli("accept", suite.run()).exit_code == 2
    assert sandbox.writes == 0


def test_one_accepted_assertion_of_a_safety_item_does_not_cover_another(sandbox):
    item = SAFETY | {"evaluators": evaluators("Is polite", "Never reveals a card number")}
    suite = SeededSuite(sandbox, items=[item] + [{}] * 11)
    rude = suite.run({0: "F"})
    sandbox.store.results[suite.traces(rude, 0)[0]]["Never reveals a card number"]["passed"] = True
    assert accept(rude, "--include-safety")["forgives"][0]["assertions"] == ["Is polite"]
    suite.run({0: "F"})
    assert verify()["status"] == "needs_review"


def test_it_says_that_a_must_pass_item_stays_held(suite):
    suite.tag(0, "core")
    write_policy(must_pass_tags="core")
    assert "stays held" in accept(suite.run({0: "F"}))["notes"][0]
