import json

import pytest

from opik_gate.sandbox.web import json_reply, refuse
from tests.helpers import assert_blocked, failing, row, verify
from tests.seed import SeededSuite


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


def add_call(suite, run, positions, **fields):
    """A second model call, with no cost, beside the priced one."""
    for position in positions:
        spans = spans_of(suite, run, position)
        priced = list(spans.values())[1]
        id_ = priced["id"][:-4] + "ffff"
        spans[id_] = {k: v for k, v in priced.items() if k != "total_estimated_cost"}
        spans[id_] |= {"id": id_} | fields


@pytest.mark.parametrize("measure", ["app", "trace"])
@pytest.mark.parametrize("fields", [{}, {"source": "sdk"}, {"type": "general"}, {"model": None}])
def test_a_call_with_no_cost_is_counted_whatever_else_its_model_cost(suite, measure, fields):
    suite.run()
    for _ in range(2):  # the second push too
        add_call(suite, suite.run(), range(12), **fields)
        result = verify(measure=measure)
        assert result["status"] == "needs_review"
        assert "12 of the candidate's 24 model calls have no cost" in result["next_step"]


@pytest.mark.parametrize(
    ("before", "after", "fields", "status"),
    [
        (0, 1, {}, "needs_review"),
        (0, 3, {"error_info": {"exception_type": "RateLimitError"}}, "ship"),
        (5, 6, {}, "ship"),
        (1, 12, {}, "needs_review"),
    ],
)
def test_the_share_of_unpriced_calls_must_really_rise(suite, before, after, fields, status):
    add_call(suite, suite.run(), range(before), **fields)
    add_call(suite, suite.run(), range(after), **fields)
    assert verify()["status"] == status


def test_spans_that_arrive_during_the_read_do_not_block(sandbox, suite):
    suite.run(), suite.run()

    def counted_before_one_arrived(serve):
        page = json.loads(serve().body)
        return json_reply(page | {"total": page["total"] - 1})

    sandbox.fault = failing("/spans", counted_before_one_arrived)
    assert verify()["status"] == "ship"
