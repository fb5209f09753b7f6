import pytest

from opik_gate.sandbox.seed import SeededSuite
from opik_gate.sandbox.web import refuse
from tests.helpers import assert_blocked, failing, row, verify


def spans_of(suite, run, position=0):
    return suite.store.spans[suite.traces(run, position)[0]]


@pytest.mark.parametrize("side", [0, 1])
def test_a_run_with_no_spans_at_all_is_measured_by_trace_on_both_sides(suite, side):
    for number in range(2):
        suite.run(spans=number != side, cost=0)
    latency = row(verify(), "latency")
    assert (latency["observed"]["baseline"], latency["observed"]["candidate"]) == (1500, 1500)
    assert "logged no spans" in latency["note"]


def test_a_failed_span_read_blocks_instead_of_falling_back(sandbox, suite):
    suite.run(), suite.run(ms=9000)
    sandbox.fault = failing("/spans", refuse(500, "down"))
    assert_blocked(verify(), "500")


@pytest.mark.parametrize("lost", ["task", "completion", "metrics_calculation"])
def test_a_short_span_read_blocks(sandbox, suite, lost):
    from opik_gate.sandbox.snapshots import take_snapshot

    suite.run()
    candidate = suite.run()
    take_snapshot(sandbox.store, sandbox.store.experiments[candidate])
    spans = spans_of(suite, candidate)
    del spans[next(id_ for id_, span in spans.items() if span["name"] == lost)]
    assert_blocked(verify(), "lacks spans of 1 of the 12", "measure: trace")
    assert verify(measure="trace")["status"] == "ship"


def test_a_span_from_another_service_is_the_applications_too(suite):
    suite.run()
    call = list(spans_of(suite, suite.run()).values())[1]
    call.update(source="sdk", total_estimated_cost=1)
    assert not row(verify(), "cost")["passed"]


def test_other_runs_in_the_same_window_are_ignored(sandbox, suite):
    start = suite.clock
    suite.run(), suite.run()
    SeededSuite(sandbox, "other").run(at=start, ms=90_000, cost=5)
    assert row(verify(), "latency")["observed"]["baseline"] == 1000


def test_one_request_reads_the_spans_of_a_small_run(sandbox, suite):
    suite.run(), suite.run()
    verify()
    assert sum(request.path.endswith("/spans") for request in sandbox.requests) == 2
