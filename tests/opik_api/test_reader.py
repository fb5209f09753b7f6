import time
from datetime import timedelta

import pytest

from opik_gate.sandbox.snapshots import take_snapshot
from opik_gate.sandbox.web import json_reply
from tests.helpers import assert_blocked, failing, ids, verify
from tests.seed import SeededSuite, evaluators


def row_reads(sandbox):
    return sum("/experiments/items" in request.path for request in sandbox.requests)


def judge_later(suite, run):
    """As the TypeScript SDK does: after the trace has ended, and with no span."""
    for trace in suite.traces(run):
        suite.store.spans[trace] = dict(list(suite.store.spans[trace].items())[:2])


def test_every_trial_is_read_past_ten_thousand(sandbox):
    suite = SeededSuite(sandbox, items=3400, trials=3)
    suite.run(), suite.run({0: "F", 3399: "F"})
    result = verify()
    assert result["evidence"]["items"] == 3400
    assert set(ids(result["regressions"])) == {suite.item_ids[0], suite.item_ids[3399]}


@pytest.mark.parametrize("lacking", ["trials", "results", "traces"])
def test_a_stale_snapshot_of_a_fresh_run_is_waited_out(sandbox, suite, lacking):
    store = sandbox.store
    suite.run()
    candidate = store.experiments[suite.run({0: "F"}, at=time.time() - 10)]
    table = candidate.trials if lacking == "trials" else getattr(store, lacking)
    key = (
        next(iter(candidate.trials))
        if lacking == "trials"
        else suite.traces(candidate.record["id"])[0]
    )
    late = table.pop(key)
    judge_later(suite, candidate.record["id"])
    take_snapshot(store, candidate)
    table[key] = late
    sandbox.fault = lambda _, serve: (
        (row_reads(sandbox) == 4 and take_snapshot(store, candidate)) or serve()
    )
    assert verify()["status"] == "hold"
    assert row_reads(sandbox) == 5  # four looks at the candidate, and the baseline


def test_an_old_run_that_is_still_writing_traces_is_waited_for(sandbox, suite):
    suite.run()
    candidate = suite.run({0: "U"}, at=time.time() - 10)
    judge_later(suite, candidate)
    sandbox.store.experiments[candidate].record["created_at"] = time.strftime(
        "%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - 3600)
    )
    assert verify("suite", "--wait", 1)["status"] == "needs_review"
    assert row_reads(sandbox) > 2
    assert sum(request.path.endswith("/traces") for request in sandbox.requests) == 1


@pytest.mark.parametrize(
    ("age", "outcomes"), [(130, {0: "U"}), (10, {}), (10, {0: "C"}), (10, {0: "U"})]
)
def test_an_older_or_complete_run_costs_no_wait(sandbox, suite, age, outcomes):
    suite.run(), suite.run(outcomes, at=time.time() - age)
    assert verify()["status"] != "blocked"
    assert row_reads(sandbox) == (2 if age < 120 else 1)


def test_a_judges_own_failure_message_is_final(sandbox, suite):
    suite.run()
    candidate = suite.run({0: "F"}, at=time.time() - 10)
    judge_later(suite, candidate)
    [result] = sandbox.store.results[suite.traces(candidate, 0)[0]].values()
    result["reason"] = "LLM scoring failed: 401"
    assert (verify()["status"], row_reads(sandbox)) == ("needs_review", 2)


def test_results_that_may_still_be_leaving_the_sdk_are_waited_for(sandbox, suite, monkeypatch):
    monkeypatch.setattr("opik_gate.opik_api.lag.SDK_BATCHING", timedelta(minutes=1))
    suite.run()
    [trace] = suite.traces(suite.run({0: "F"}, at=time.time() - 10), 0)
    late = sandbox.store.results.pop(trace)

    def arrive(serve):
        reply, sandbox.store.results[trace] = serve(), late
        sandbox.store.cache.clear()
        return reply

    sandbox.fault = failing("/experiments/items", arrive, times=1)
    assert verify()["status"] == "hold"


def test_the_wait_ends_at_its_limit(suite):
    suite.run(), suite.run({0: "-"}, at=time.time())
    assert_blocked(verify("suite", "--wait", 1), "11 of 12")


def test_an_empty_reply_never_makes_a_run_look_unusable(sandbox, suite):
    suite.run({0: "F"})
    baseline = suite.run()
    suite.run({0: "F"})

    def fault(request, serve):
        empty = baseline in request.query.get("experiment_ids", "")
        return json_reply({"total": 0, "content": []}) if empty else serve()

    sandbox.fault = fault
    assert_blocked(verify(), "0 of the 12 trials")


@pytest.mark.parametrize(
    ("reason", "status"),
    [
        ("LLM scoring failed: 401", "needs_review"),
        ("Assertion field missing from the reply", "needs_review"),
        ("LLM infrastructure error: Missing credentials", "needs_review"),
        ("The output only says 'LLM scoring failed: Missing credentials'", "hold"),
        ("Missing credentials is all that the output says", "hold"),
    ],
)
def test_an_sdks_own_failure_message_is_no_verdict(sandbox, suite, reason, status):
    suite.run()
    [trace] = suite.traces(suite.run({0: "F"}), 0)
    next(iter(sandbox.store.results[trace].values()))["reason"] = reason
    assert verify()["status"] == status


def test_an_assertion_with_no_result_leaves_the_trial_unjudged(sandbox):
    suite = SeededSuite(sandbox, items=[{"evaluators": evaluators("a", "b")}] * 11)
    suite.run()
    del sandbox.store.results[suite.traces(suite.run(), 0)[0]]["b"]
    assert ids(verify()["review_items"]) == suite.item_ids[:1]


def test_a_trial_stored_twice_counts_once(sandbox):
    suite = SeededSuite(sandbox, trials=3)
    suite.run()
    trials = sandbox.store.experiments[suite.run({0: "PFF"})].trials
    trials["copy"] = next(iter(trials.values())) | {"id": "copy"}
    assert verify()["status"] == "hold"


def test_a_snapshot_that_looks_whole_is_not_trusted_while_trials_are_missing_from_it(
    sandbox, suite
):
    suite.run()
    candidate = sandbox.store.experiments[suite.run({0: "PF"}, at=time.time() - 10)]
    late = list(candidate.trials)[1]
    trial = candidate.trials.pop(late)
    take_snapshot(sandbox.store, candidate)
    candidate.trials[late] = trial
    assert_blocked(verify("suite", "--wait", 0), "only 12 of the 13 trials")


def test_pages_shrink_when_their_items_are_heavy(sandbox, monkeypatch):
    monkeypatch.setattr("opik_gate.opik_api.pages.PAGE_BYTES", 200_000)
    suite = SeededSuite(sandbox, items=[{"data": {"text": "x" * 50_000}}] * 18)
    suite.run(), suite.run({0: "F"})
    assert ids(verify()["regressions"]) == suite.item_ids[:1]


@pytest.mark.parametrize(
    ("output", "status"),
    [
        ("<coroutine object answer at 0x7f0a1c2b3d40>", "hold"),
        ("<async_generator object Bot.stream at 0x000001F0A1C2>", "hold"),
        ("<generator object answer.<locals>.<genexpr> at 0x7f0a1c2b3d40>", "hold"),
        ("You see <coroutine object f at 0x7f0a1c2b3d40> when you forget await.", "ship"),
    ],
)
def test_a_result_that_was_never_awaited_is_a_crash_whatever_the_judge_said(suite, output, status):
    suite.run(), suite.run(output=output)
    result = verify()
    assert result["status"] == status
    assert all("never ran" in case["reason"] for case in result["regressions"])
