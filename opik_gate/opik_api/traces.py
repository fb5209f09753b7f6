"""Production traces, for capture."""

from opik_gate.errors import Blocked
from opik_gate.opik_api import wire
from opik_gate.opik_api.client import Opik
from opik_gate.opik_api.pages import equals
from opik_gate.opik_api.spans import JUDGE_ROOTS, read_spans

RECENT_TRACES = 1000


def get_trace(opik: Opik, trace_id: str) -> wire.Trace:
    """By id is the one read that Opik never truncates."""
    if trace := opik.find(f"traces/{trace_id}", wire.Trace):
        return trace
    raise Blocked(f"There is no trace with the id {trace_id}.", "Copy the trace's id from Opik.")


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
