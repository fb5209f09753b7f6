"""The application's own latency and cost, and the judge's model, from a run's spans.

A trace's duration and cost include the judge's. Spans cannot be asked for by run, so they are
read by time window. The paged list is used rather than the search stream: it states its total,
where a broken stream just ends, and its large pages stay within 30 requests a minute.
"""

import logging
from collections import defaultdict
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from opik_gate.concurrency import in_parallel
from opik_gate.decision.runs import Figures, Reading, Trial, trace_figures
from opik_gate.opik_api import wire
from opik_gate.opik_api.client import BadRead, Opik, rereading
from opik_gate.opik_api.pages import equals, read_list

T = TypeVar("T")
log = logging.getLogger(__name__)

JUDGE_ROOTS = frozenset({"metrics_calculation", "task_span_metrics_calculation"})
_EXCLUDE = ["input", "output", "metadata", "tags", "usage", "error_info", "provider", "source"]
_EXCLUDE += ["feedback_scores", "comments", "created_at", "created_by", "last_updated_by"]
_TRIALS_PER_WINDOW = 2500
_SPANS_PER_PAGE = 20_000
_TIGHT_MS, _WIDE_MS = 1000, 600_000


class SpansMissing(BadRead):
    """Some trials have spans and others lack them."""

    def __init__(self, reason: str, next_step: str, run_id: str = "") -> None:
        super().__init__(reason, next_step)
        self.run_id = run_id


class TraceSpans(Struct, gc=False):
    """What the spans of one trace add up to."""

    latency_ms: float | None = None
    app_cost: float = 0.0
    total_cost: float = 0.0
    has_task: bool = False
    broken: bool = False  # a model call whose parent is missing could be the app's or the judge's
    priced: tuple[str, ...] = ()
    unpriced: tuple[str, ...] = ()
    judge_models: tuple[str, ...] = ()


def read_app_figures(opik: Opik, reading: Reading) -> tuple[Figures | None, str | None]:
    """The figures, or None if the run logged no spans at all, and the judge model."""
    trials = reading.trials
    if len(trials) > _TRIALS_PER_WINDOW:
        log.info("Reading the spans of %s trials of %s", f"{len(trials):,}", reading.run.name)
    found = _read_windows(opik, reading, trials, _add_up)

    def complete() -> None:
        if short := [t for t in trials if _is_short(t, found.get(t.trace_id))]:
            found.update(_read_windows(opik, reading, short, _add_up, wide=True))
        short = [t for t in short if _is_short(t, found.get(t.trace_id))]
        if short and (found or any(trial.cost for trial in trials)):
            raise SpansMissing(
                f"Opik lacks spans of {len(short):,} of the {len(trials):,} trials of "
                f"{reading.run.label}, such as trace {short[0].trace_id}.",
                "Run the suite again, or set `measure: trace` to measure whole traces.",
                reading.run.id,
            )

    rereading(complete)
    if not found:
        return None, None
    traces = [found.get(trial.trace_id) or TraceSpans() for trial in trials]
    priced = frozenset(model for trace in traces for model in trace.priced)
    unpriced = frozenset(model for trace in traces for model in trace.unpriced) - priced
    figures = Figures(
        "app",
        [s.latency_ms for t, s in zip(trials, traces, strict=True) if t.outcome != "crashed"],
        [trace.app_cost or None for trace in traces],
        priced | unpriced,
        unpriced,
    )
    return figures, _judge_model(traces)


def read_trace_figures(opik: Opik, reading: Reading) -> Figures:
    """A trace's cost silently leaves out an unpriced model, so its model calls are still read."""

    def calls(spans: list[wire.Span]) -> tuple[tuple[str, bool], ...]:
        return tuple((span.model, bool(span.total_estimated_cost)) for span in spans if span.model)

    found = _read_windows(opik, reading, reading.trials, calls, type="llm")
    seen = {call for of_trace in found.values() for call in of_trace}
    models = frozenset(model for model, _ in seen)
    unpriced = frozenset(model for model in models if (model, True) not in seen)
    return replace(trace_figures(reading), models=models, unpriced_models=unpriced)


def read_judge_model(opik: Opik, reading: Reading) -> str | None:
    """A run has one judge, so one judged trace names it."""
    judged = [trial.trace_id for trial in reading.trials if trial.assertion]
    if not judged:
        return None
    spans = read_spans(opik, _project_id(opik, reading), trace_id=min(judged))
    return _judge_model([_add_up(spans)])


def read_spans(opik: Opik, project_id: str, **params: Any) -> list[wire.Span]:
    params |= {"project_id": project_id, "exclude": _EXCLUDE}
    return read_list(opik, "spans", wire.Span, _SPANS_PER_PAGE, **params)


def _project_id(opik: Opik, reading: Reading) -> str:
    first = reading.trials[0].trace_id
    return reading.run.project_id or opik.get(f"traces/{first}", wire.Trace).project_id


def _read_windows(
    opik: Opik,
    reading: Reading,
    trials: list[Trial],
    add_up: Callable[[list[wire.Span]], T],
    wide: bool = False,
    **params: Any,
) -> dict[str, T]:
    """The wide read is for stragglers: other hosts' clocks and sources, a judge after the trace."""
    slack, project_id = _WIDE_MS if wide else _TIGHT_MS, _project_id(opik, reading)
    params["filters"] = None if wide else [equals("source", "experiment")]
    trials = sorted(trials, key=lambda trial: trial.trace_id)

    def window(part: list[Trial]) -> dict[str, T]:
        start = _started_ms(part[0])
        end = max(_started_ms(trial) + (trial.latency_ms or 0) for trial in part)
        times = {"from_time": _iso(start - slack), "to_time": _iso(end + slack)}
        by_trace: dict[str, list[wire.Span]] = defaultdict(list)
        for span in read_spans(opik, project_id, **params, **times):
            by_trace[span.trace_id].append(span)
        return {t.trace_id: add_up(by_trace[t.trace_id]) for t in part if t.trace_id in by_trace}

    parts = (trials[i : i + _TRIALS_PER_WINDOW] for i in range(0, len(trials), _TRIALS_PER_WINDOW))
    return {id_: spans for part in in_parallel(window, parts, 2) for id_, spans in part.items()}


def _add_up(spans: list[wire.Span]) -> TraceSpans:
    trace = TraceSpans()
    by_id = {span.id: span for span in spans}
    for span in spans:
        if span.parent_span_id is None and span.name not in JUDGE_ROOTS:
            trace.has_task = True
            trace.latency_ms = max(trace.latency_ms or 0, span.duration or 0) or None
        cost = span.total_estimated_cost
        if not (cost or span.model):
            continue
        trace.total_cost += cost or 0
        model = (span.model,) if span.model else ()
        if (root := _root(span, by_id)) is None:
            trace.broken = True
        elif root.name in JUDGE_ROOTS:
            trace.judge_models += model
        elif cost:
            trace.app_cost += cost
            trace.priced += model
        else:
            trace.unpriced += model
    return trace


def _root(span: wire.Span, by_id: dict[str, wire.Span]) -> wire.Span | None:
    for _ in by_id:  # bounded, in case parents form a loop
        if span.parent_span_id is None:
            return span
        if span.parent_span_id not in by_id:
            break
        span = by_id[span.parent_span_id]
    return None


def _is_short(trial: Trial, spans: TraceSpans | None) -> bool:
    """Opik's own total for the trace tells whether any priced span is missing."""
    needs_task = trial.output is not None
    if spans is None:
        return needs_task or trial.cost is not None
    cost_missing = spans.total_cost < (trial.cost or 0) * 0.999 - 1e-9
    return spans.broken or cost_missing or (needs_task and not spans.has_task)


def _judge_model(traces: list[TraceSpans]) -> str | None:
    models = {model for trace in traces for model in trace.judge_models}
    # A failed call is logged as `gpt-4o` where a good one has `gpt-4o-2024-08-06`.
    exact = (m for m in models if not any(other.startswith(f"{m}-2") for other in models))
    return ", ".join(sorted(exact)) or None


def _started_ms(trial: Trial) -> int:
    """Ids are UUIDv7, and Opik's time filters apply to the time inside them."""
    return int(trial.trace_id[:8] + trial.trace_id[9:13], 16)


def _iso(ms: float) -> str:
    return datetime.fromtimestamp(ms / 1000, UTC).isoformat().replace("+00:00", "Z")
