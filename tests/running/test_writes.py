"""What a run writes to Opik, and what it does when Opik is down."""

import json
import time
from pathlib import Path

import opik
import pytest

import opik_gate
from opik_gate.sandbox.web import Reply, Request
from tests.helpers import ROOT, as_json, failing, row, write_policy
from tests.seed import SeededSuite, evaluators

cases = pytest.mark.parametrize


def right(question):
    return "right"


def test_a_run_is_written_in_batches_with_two_spans_of_ours_for_a_trial(sandbox):
    SeededSuite(sandbox, items=[{"evaluators": evaluators("Says right")}] * 400)
    result = opik_gate.run(app=opik.track(flush=True)(right))
    assert result.candidate.pass_rate == 1
    assert sandbox.writes <= 400 / 20
    names = {tuple(sorted(s["name"] for s in of.values())) for of in sandbox.store.spans.values()}
    assert names == {("metrics_calculation", "right", "task")}


@cases(
    ("path", "method"),
    [
        ("/traces/batch", "POST"),
        ("/spans/batch", "POST"),
        ("/assertion-results", "PUT"),
        ("/experiments/items", "POST"),
        ("/experiments/", "PATCH"),
        ("/experiments/finish", "POST"),
    ],
)
@cases("fault", [Reply(500), "drop"])
def test_no_trial_is_made_twice_or_lost_in_a_long_outage(sandbox, shop, path, method, fault):
    opik_gate.run(app=right)
    calls = []
    sandbox.fault = failing(path, fault, times=15, method=method)
    result = opik_gate.run(app=lambda question: calls.append(question) or "right")
    assert (result.status, result.recorded, len(calls)) == ("ship", True, 3)


def test_an_outage_that_lasts_through_the_verdict_is_waited_out_too(sandbox, shop):
    opik_gate.run(app=right)

    def then_down(question):
        sandbox.fault = sandbox.fault or failing("/api/", Reply(503), times=60)
        return "right"

    assert opik_gate.run(app=then_down).status == "ship"


def test_an_outage_beyond_patience_stops_the_calls_and_blocks(sandbox, monkeypatch):
    monkeypatch.setattr("opik_gate.opik_api.client.OUTAGE_PATIENCE_SECONDS", 0)
    monkeypatch.setattr("opik_gate.opik_api.new_run.TRIALS_PER_BATCH", 2)
    SeededSuite(sandbox, items=[{"evaluators": evaluators('The reply contains "r"')}] * 400)
    sandbox.fault, calls = failing("/batch", Reply(503)), []
    result = opik_gate.run(app=lambda question: calls.append(1) or "right")
    assert (result.status, len(calls) < 400) == ("blocked", True)
    assert [run.record["status"] for run in sandbox.store.experiments.values()] == ["cancelled"]


def test_one_span_that_opik_refuses_loses_its_contents_and_keeps_its_cost(sandbox, shop):
    def fault(request, serve):
        return Reply(422) if '"name": "odd"' in json.dumps(request.body) else serve()

    sandbox.fault = fault
    app = opik.track(name="odd")(
        lambda question: opik.update_current_span(total_cost=0.5) or "right"
    )
    opik_gate.run(app=app)
    result = opik_gate.run(app=app)
    assert (result.candidate.pass_rate, result.notes[1][:7]) == (1, "3 spans")
    assert row(as_json("verify", "suite"), "cost")["observed"]["candidate"] == 0.5


def test_a_trial_stays_out_of_the_thread_that_the_application_names(sandbox, shop):
    opik_gate.run(app=lambda question: opik.update_current_trace(thread_id="theirs") or "right")
    assert [trace.get("thread_id") for trace in sandbox.store.traces.values()] == [None] * 3


def test_half_an_emoji_anywhere_is_no_fault(sandbox, shop):
    @opik.track
    def answer(question):
        if question == "card":
            raise ValueError("cut \ud83d")
        return "right \ud83d"

    outputs = {case.candidate_output for case in opik_gate.run(app=answer).new_items}
    assert outputs == {"right \ufffd", None}


def test_a_span_that_is_logged_by_hand_joins_its_trial(sandbox, shop):
    def answer(question):
        ids = opik.opik_context.get_current_span_data()
        span = opik.get_global_client().span(ids.trace_id, parent_span_id=ids.id, name="call")
        span.end(total_cost=0.5)
        return "right"

    opik_gate.run(app=answer)
    opik_gate.run(app=answer)
    assert row(as_json("verify", "suite"), "cost")["observed"]["candidate"] == 0.5


@cases("measure", ["app", "trace"])
def test_a_baseline_that_the_last_release_made_shows_no_change(sandbox, measure):
    """The requests are those of 0.2.0's `run` on this application, less its spans' contents."""

    def answer(question):
        time.sleep(0.3)
        opik.update_current_span(total_cost=0.002)
        return "right"

    recorded = json.loads(Path(ROOT, "tests/stored/version_2/run.json").read_text())
    item = {"evaluators": evaluators("Says right")}
    SeededSuite(sandbox, items=[item | {"id": id_} for id_ in recorded["items"]])
    for method, path, body in recorded["requests"]:
        assert sandbox.answer(Request(method, path, {}, {}, body)).status < 300
    write_policy(min_items=1, measure=measure, latency_p90_max_increase="100%")
    result = opik_gate.run(app=answer)
    figures = {one.name: one.observed for one in result.criteria}
    assert (result.status, result.evidence.items) == ("ship", 3)
    assert figures["cost"]["increase"] == pytest.approx(0)
    assert figures["latency"]["candidate"] >= 300
    assert [one.name for one in result.differences] == ["app"]
