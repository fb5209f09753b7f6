"""The application's own latency, cost and model calls, and the judge's model, from a run's spans.

A trace's duration and cost include the judge's. Spans cannot be asked for by run, so they are
read by time window, whatever their source: a worker thread's are not marked as an experiment's.
The paged list is used rather than the search stream: it states its total, where a broken stream
just ends, and its large pages stay within 30 requests a minute.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

import httpx
import msgspec

from opik_gate.decision.figures import Spans, TraceSpans
from opik_gate.decision.items import Reading, Trial
from opik_gate.errors import TracesDeleted
from opik_gate.opik_api import wire
from opik_gate.opik_api.client import Opik, Refused
from opik_gate.opik_api.concurrency import in_parallel
from opik_gate.opik_api.pages import equals, read_list

log = logging.getLogger(__name__)

JUDGE_ROOT = "metrics_calculation"
JUDGE_ROOTS = frozenset({JUDGE_ROOT, "task_span_metrics_calculation"})
_EXCLUDE = ["input", "output", "metadata", "tags", "usage", "provider", "source"]
_EXCLUDE += ["feedback_scores", "comments", "created_at", "created_by", "last_updated_by"]
_TYPESCRIPTS_ROOT = "llm_task"
_UNNAMED = "an unnamed model"
# One span of each trial, and it says nothing.
_NO_VALIDATION = {"field": "name", "operator": "!=", "value": "llm_judge_arg_validation"}
_TRIALS_PER_WINDOW = 3500
_SPANS_PER_PAGE = 20_000
_TIGHT_MS, _WIDE_MS = 1000, 600_000


def read_trial_spans(opik: Opik, reading: Reading) -> Spans:
    """Empty if the run logged no spans at all."""
    trials = reading.trials
    if len(trials) > _TRIALS_PER_WINDOW:
        log.info("Reading the spans of %s trials of %s", f"{len(trials):,}", reading.run.name)
    found = _read_windows(opik, reading, trials, _TIGHT_MS)
    if not (found or any(trial.cost for trial in trials)):
        return {}
    return {trial.trace_id: found.get(trial.trace_id) or _add_up([], trial) for trial in trials}


def read_small_runs(opik: Opik, readings: Sequence[Reading]) -> dict[str, Spans]:
    """By run, those that one query gives whole. Good for a replay, not for a verdict.

    Only the filter on `source` keeps weeks of production traffic out, and it also drops the spans
    of an application's worker threads. Their absence shows only if they had a cost.
    """
    trials = sorted((t for one in readings for t in one.trials), key=lambda trial: trial.trace_id)
    if not 0 < len(trials) <= _TRIALS_PER_WINDOW or not readings[-1].run.project_id:
        return {}
    page = opik.find(
        "spans",
        wire.Page[wire.Span],
        project_id=readings[-1].run.project_id,
        filters=[equals("source", "experiment"), _NO_VALIDATION],
        exclude=_EXCLUDE,
        size=_SPANS_PER_PAGE,
        **_window(trials, _TIGHT_MS),
    )
    found = _by_trial(page.content, trials) if page else {}
    if page and 0 < len(page.content) < page.total:  # its last trace may be cut in two
        found.pop(page.content[-1].trace_id, None)
    return {
        one.run.id: {trial.trace_id: found[trial.trace_id] for trial in one.trials}
        for one in readings
        if all(trial.trace_id in found and found[trial.trace_id].whole for trial in one.trials)
    }


def search_for_missing(opik: Opik, reading: Reading, found: Spans) -> Spans:
    """Stragglers come from other hosts' clocks, or from a judge that ran after the trace."""
    short = [t for t in reading.trials if t.trace_id in found and not found[t.trace_id].whole]
    return {**found, **_read_windows(opik, reading, short, _WIDE_MS)} if short else found


def read_judge_model(opik: Opik, reading: Reading) -> str | None:
    """A run has one judge, so one judged trace names it."""
    judged = [trial for trial in reading.trials if trial.assertion]
    if not judged:
        return None
    return judge_model([read_one_trial(opik, reading, judged[0])])


def read_one_trial(opik: Opik, reading: Reading, trial: Trial) -> TraceSpans:
    return _add_up(_of_run(opik, reading, trace_id=trial.trace_id), trial)


def judge_gave_up(opik: Opik, reading: Reading, trial: Trial) -> bool:
    """Python's judge logs its results on a span first. TypeScript's and the server's log none."""
    if not (project_id := reading.run.project_id):
        return False
    of_trial = {"project_id": project_id, "trace_id": trial.trace_id, "exclude": ["input"]}
    spans = read_list(opik, "spans", wire.WholeSpan, 1000, **of_trial)
    logged = [msgspec.json.encode(span.output) for span in spans if span.name in JUDGE_ROOTS]
    scored = (
        b'"scoring_failed":false' in one and b'"scoring_failed":true' not in one for one in logged
    )
    return bool(logged) and not any(scored)


def judge_model(traces: Iterable[TraceSpans]) -> str | None:
    models = {model for trace in traces for model in trace.judge_models}
    # A failed call is logged as `gpt-4o` where a good one has `gpt-4o-2024-08-06`.
    exact = (m for m in models if not any(other.startswith(f"{m}-2") for other in models))
    return ", ".join(sorted(exact)) or None


def read_spans(opik: Opik, project_id: str, **params: Any) -> list[wire.Span]:
    params |= {"project_id": project_id, "exclude": _EXCLUDE}
    return read_list(opik, "spans", wire.Span, _SPANS_PER_PAGE, **params)


def without_the_judges(spans: list[wire.WholeSpan]) -> list[wire.WholeSpan]:
    by_id: dict[str, wire.Span] = {span.id: span for span in spans}
    return [span for span in spans if (_root(span, by_id) or span).name not in JUDGE_ROOTS]


def _of_run(opik: Opik, reading: Reading, **params: Any) -> list[wire.Span]:
    run, first = reading.run, reading.trials[0].trace_id
    try:
        project_id = run.project_id or opik.get(f"traces/{first}", wire.Trace).project_id
        return read_spans(opik, project_id, **params)
    except Refused as refusal:
        if refusal.status != httpx.codes.NOT_FOUND:
            raise
        reason = f"The project that held the traces of {run.label} has been deleted."
        raise TracesDeleted(reason, "Run the suite again.", run.id) from None


def _read_windows(
    opik: Opik, reading: Reading, trials: list[Trial], slack_ms: int
) -> dict[str, TraceSpans]:
    trials = sorted(trials, key=lambda trial: trial.trace_id)

    def window(part: list[Trial]) -> dict[str, TraceSpans]:
        return _by_trial(
            _of_run(opik, reading, filters=[_NO_VALIDATION], **_window(part, slack_ms)), part
        )

    parts = (trials[i : i + _TRIALS_PER_WINDOW] for i in range(0, len(trials), _TRIALS_PER_WINDOW))
    return {id_: spans for part in in_parallel(window, parts, 2) for id_, spans in part.items()}


def _window(trials: list[Trial], slack_ms: int) -> dict[str, Any]:
    end = max(_started_ms(trial) + (trial.latency_ms or 0) for trial in trials)
    return {"from_time": _iso(_started_ms(trials[0]) - slack_ms), "to_time": _iso(end + slack_ms)}


def _by_trial(spans: list[wire.Span], trials: list[Trial]) -> dict[str, TraceSpans]:
    by_trace: dict[str, list[wire.Span]] = defaultdict(list)
    for span in spans:
        by_trace[span.trace_id].append(span)
    return {t.trace_id: _add_up(by_trace[t.trace_id], t) for t in trials if t.trace_id in by_trace}


def _add_up(spans: list[wire.Span], trial: Trial) -> TraceSpans:
    trace, total_cost, has_task = TraceSpans(), 0.0, False
    by_id = {span.id: span for span in spans}
    for span in spans:
        if span.parent_span_id is None and span.name not in JUDGE_ROOTS:
            has_task = True
            trace.latency_ms = max(trace.latency_ms or 0, span.duration or 0) or None
        failed = span.error_info != wire.NULL
        if failed and (root := _root(span, by_id)) and root.name in JUDGE_ROOTS:
            trace.judge_error = msgspec.json.decode(span.error_info, type=wire.ErrorInfo).in_words
        cost = span.total_estimated_cost
        if not (cost or span.model or span.type == "llm"):
            continue
        total_cost += cost or 0
        if (root := _root(span, by_id)) is None:
            trace.whole = False  # the call could be the application's or the judge's
        if root and root.name in JUDGE_ROOTS:
            trace.judge_models += (span.model,) if span.model else ()
        elif cost:
            trace.cost += cost
            trace.priced += (span.model or _UNNAMED,)
        elif root and root.name == _TYPESCRIPTS_ROOT and not span.model:
            continue  # its `track` gives every function the type `llm`
        elif not failed:  # a call that was refused is not charged for
            trace.unpriced += (span.model or _UNNAMED,)
    # Opik's own total for the trace tells whether any priced span is missing.
    if total_cost < (trial.cost or 0) * 0.999 - 1e-9 or (trial.output is not None and not has_task):
        trace.whole = False
    return trace


def _root(span: wire.Span, by_id: dict[str, wire.Span]) -> wire.Span | None:
    for _ in by_id:  # bounded, in case parents form a loop
        if span.parent_span_id is None:
            return span
        if span.parent_span_id not in by_id:
            break
        span = by_id[span.parent_span_id]
    return None


def _started_ms(trial: Trial) -> int:
    """Ids are UUIDv7, and Opik's time filters apply to the time inside them."""
    return int(trial.trace_id[:8] + trial.trace_id[9:13], 16)


def _iso(ms: float) -> str:
    return datetime.fromtimestamp(ms / 1000, UTC).isoformat().replace("+00:00", "Z")
