"""Production traces and threads, and what a crashed trial raised."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from opik_gate.opik_api import wire
from opik_gate.opik_api.client import TRY_AGAIN, BadRead, Opik, rereading
from opik_gate.opik_api.concurrency import in_parallel
from opik_gate.opik_api.pages import equals, read_list
from opik_gate.opik_api.spans import JUDGE_ROOTS, without_the_judges

RECENT_TRACES = 1000
_RECENT = timedelta(days=30)
_RECENT_TOOL_SPANS = 2000
TRIAL_NAME = "evaluation_task"
# Unfiltered, Opik also lists the traces of test runs and judges.
_PRODUCTION = equals("source", "sdk")


def get_trace(opik: Opik, trace_id: str, with_attachments: bool = False) -> wire.Trace | None:
    stripped = None if with_attachments else "true"
    return opik.find(f"traces/{trace_id}", wire.Trace, strip_attachments=stripped)


def exception_of(opik: Opik, trace_id: str) -> str:
    trace = get_trace(opik, trace_id)
    return trace.error_info.in_words if trace and trace.error_info else ""


def spans_of(opik: Opik, trace: wire.Trace) -> list[wire.WholeSpan]:
    """The application's, with their inputs and outputs."""
    of_trace = {"project_id": trace.project_id, "trace_id": trace.id, "strip_attachments": "true"}
    spans = read_list(opik, "spans", wire.WholeSpan, 1000, **of_trace)
    return without_the_judges(spans)


def root_spans(trace: wire.Trace, spans: list[wire.WholeSpan]) -> list[wire.WholeSpan]:
    """Earliest first."""
    roots = [span for span in spans if span.parent_span_id is None]
    return sorted(roots, key=lambda span: (span.start_time or trace.start_time, span.id))


def recent_tool_spans(opik: Opik, project_id: str) -> list[wire.Span]:
    """The newest in production that may be of tools."""
    since = datetime.now(UTC) - _RECENT

    def newest(kind: dict[str, Any]) -> list[wire.Span]:
        page = opik.find(
            "spans",
            wire.Page[wire.Span],
            project_id=project_id,
            from_time=f"{since:%Y-%m-%dT%H:%M:%SZ}",
            exclude=["input", "output"],
            size=_RECENT_TOOL_SPANS,
            **kind,
        )
        return page.content if page else []

    named = {"field": "name", "operator": "starts_with", "value": wire.OPENTELEMETRYS_TOOL.strip()}
    kinds: list[dict[str, Any]] = [
        {"type": "tool", "filters": [_PRODUCTION]},
        {"filters": [_PRODUCTION, named]},
    ]
    return [span for some in in_parallel(newest, kinds) for span in some]


def recent_traces(opik: Opik, project_id: str) -> list[wire.Trace]:
    """With long inputs and outputs cut."""
    options = {"exclude": ["metadata"], "truncate": "true"}
    return newest_traces(opik, project_id, [], RECENT_TRACES, **options)[0]


def newest_traces(
    opik: Opik, project_id: str, filters: Sequence[Mapping[str, str]], most: int, **params: Any
) -> tuple[list[wire.Trace], int]:
    """Of production, and how many match in all."""
    params |= {"project_id": project_id, "strip_attachments": "true"}
    page = _first_page(opik, "traces", wire.Trace, most, filters=[_PRODUCTION, *filters], **params)
    # Older SDKs gave trials no source, and a judge used on its own logs like an application.
    traces = [t for t in page.content if t.name not in (TRIAL_NAME, "llm_judge", *JUDGE_ROOTS)]
    return traces, page.total


def get_thread(opik: Opik, project_id: str, thread_id: str) -> wire.Thread | None:
    body = {"project_id": project_id, "thread_id": thread_id}
    return opik.find("traces/threads/retrieve", wire.Thread, body)


def newest_threads(
    opik: Opik, project_id: str, filters: Sequence[Mapping[str, str]], most: int, **params: Any
) -> tuple[list[wire.Thread], int]:
    params |= {"project_id": project_id, "filters": list(filters)}
    page = _first_page(opik, "traces/threads", wire.Thread, most, **params)
    return page.content, page.total


def first_turns(
    opik: Opik, project_id: str, thread_id: str, most: int
) -> tuple[list[wire.Trace], int]:
    """A thread's traces, oldest first, and how many it has in all."""
    page = _first_page(
        opik,
        "traces",
        wire.Trace,
        most,
        project_id=project_id,
        filters=[equals("thread_id", thread_id)],
        sorting=[{"field": "start_time", "direction": "ASC"}],
        strip_attachments="true",
    )
    return page.content, page.total


def score_names(opik: Opik, project_id: str) -> list[str]:
    reply = opik.get("traces/feedback-scores/names", wire.ScoreNames, project_id=project_id)
    return [score.name for score in reply.scores]


def _first_page[R: wire.Record](
    opik: Opik, path: str, shape: type[R], size: int, **params: Any
) -> wire.Page[R]:
    def attempt() -> wire.Page[R]:
        page = opik.get(path, wire.Page[shape], size=size, **params)  # type: ignore[valid-type]
        records: list[R] = page.content
        if len({record.id for record in records}) < min(size, page.total):
            raise BadRead(f"Opik left out some of its {path}.", TRY_AGAIN)
        return page

    return rereading(attempt)
