import time

import pytest

from opik_gate.sandbox.snapshots import take_snapshot
from opik_gate.sandbox.web import refuse
from tests.helpers import as_json, assert_blocked, cli, failing, write_policy


@pytest.fixture
def creeping(suite):
    write_policy()
    nights = [{}, {0: "F"}, {0: "F"}, {}, {0: "F"}, {}]
    return [suite.run(outcomes, ms=1000 * 1.07**n) for n, outcomes in enumerate(nights)]


def test_history_advances_the_baseline_and_shows_creep(sandbox, suite, creeping):
    history = as_json("history", "suite")
    assert [run["status"] for run in history["runs"]] == [
        "listed",
        "hold",
        "hold",
        "ship",
        "hold",
        "needs_review",
    ]
    assert "crept up" in history["runs"][-1]["reason"]
    assert [run["baseline_id"] for run in history["runs"][1:]] == [creeping[0]] * 3 + [
        creeping[3]
    ] * 2
    assert (
        history["criteria_failures"]["regressions"],
        history["criteria_failures"]["latency"],
    ) == (3, 0)
    assert history["most_flipped"] == [
        {
            "dataset_item_id": suite.item_ids[0],
            "input": "question 0",
            "flips": 4,
            "outcomes": "PFFPFP",
        }
    ]
    for path, count in (("/experiments/items", 1), ("/spans", 1)):
        assert sum(request.path.endswith(path) for request in sandbox.requests) == count
    assert sandbox.writes == 0
    assert "1,000 ms → 1,403 ms (+40%)" in cli("history", "suite").stdout
    assert len(as_json("history", "suite", "--last", 2)["runs"]) == 2


def test_an_outage_is_not_mistaken_for_history(sandbox, creeping):
    sandbox.fault = failing("/spans", refuse(503, "down"))
    assert_blocked(as_json("history", "suite"), "503")


def test_a_run_whose_spans_the_one_query_misses_is_read_by_itself(sandbox, suite, creeping):
    expected = as_json("history", "suite")
    for span in sandbox.store.spans[suite.traces(creeping[2])[0]].values():
        if span.get("model"):
            span["source"] = "sdk"  # as from a worker thread
    sandbox.store.cache.clear(), sandbox.requests.clear()
    assert as_json("history", "suite") == expected
    assert sum(request.path.endswith("/spans") for request in sandbox.requests) == 2


def test_a_fresh_run_is_waited_for(sandbox, suite):
    write_policy()
    suite.run()
    run = sandbox.store.experiments[suite.run({0: "F"}, at=time.time())]
    late = next(iter(run.trials))
    trial = run.trials.pop(late)
    take_snapshot(sandbox.store, run)
    run.trials[late] = trial
    catch_up = lambda serve: (serve(), take_snapshot(sandbox.store, run))[0]  # noqa: E731
    sandbox.fault = failing("/experiments/items", catch_up, times=1)
    assert as_json("history", "suite")["runs"][-1]["status"] == "hold"
