"""Traces: the ones to capture, what a crashed trial raised, and people's labels."""

from textwrap import shorten

from opik_gate.errors import Blocked
from opik_gate.opik_api import wire
from opik_gate.opik_api.client import Opik
from opik_gate.opik_api.pages import equals, read_all
from opik_gate.opik_api.spans import JUDGE_ROOTS, read_spans
from opik_gate.secrets import redact

RECENT_TRACES = 1000


def get_trace(opik: Opik, trace_id: str) -> wire.Trace:
    """By id is the one read that Opik never truncates."""
    if trace := opik.find(f"traces/{trace_id}", wire.Trace):
        return trace
    raise Blocked(f"There is no trace with the id {trace_id}.", "Copy the trace's id from Opik.")


def exception_of(opik: Opik, trace_id: str) -> str:
    trace = opik.find(f"traces/{trace_id}", wire.Trace, strip_attachments="true")
    if not (trace and (error := trace.error_info)):
        return ""
    return shorten(redact(f"{error.exception_type}: {error.message or ''}")[:2000], 300)


def labels_of(opik: Opik, project_id: str, score: str) -> dict[str, float]:
    """By trace. From traces, because a run's own rows show a new label only a minute later."""

    def value(trace: wire.Trace) -> float | None:
        scores = trace.feedback_scores or ()
        return next((s.value for s in scores if s.name.casefold() == score.casefold()), None)

    scored = {"field": "feedback_scores", "key": score, "operator": ">=", "value": "0"}
    params = {"project_id": project_id, "exclude": ["input", "output", "metadata"]}
    found = read_all(opik, "traces", wire.Trace, value, 5000, filters=[scored], **params)
    return {trace_id: label for trace_id, label in found.items() if label is not None}


def entrypoint(opik: Opik, trace: wire.Trace) -> str:
    spans = read_spans(opik, trace.project_id, trace_id=trace.id)
    roots = [s for s in spans if s.parent_span_id is None and s.name not in JUDGE_ROOTS]
    first = min(
        roots, key=lambda span: (span.start_time or trace.start_time, span.id), default=None
    )
    return (first and first.name) or trace.name


def recent_traces(opik: Opik, project_id: str) -> list[wire.Trace]:
    # Unfiltered, Opik also lists the traces of test runs and judges.
    traces = opik.get(
        "traces",
        wire.Page[wire.Trace],
        project_id=project_id,
        filters=[equals("source", "sdk")],
        exclude=["metadata"],
        truncate="true",
        strip_attachments="true",
        size=RECENT_TRACES,
    ).content
    # Older SDKs gave those no source, and a judge used on its own logs like an application.
    return [t for t in traces if t.name not in ("evaluation_task", "llm_judge", *JUDGE_ROOTS)]
