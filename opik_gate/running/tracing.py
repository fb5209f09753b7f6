"""Tracing a trial with Opik's SDK, and keeping its records instead of letting the SDK send them.

The SDK uploads every two seconds, drops what a server error refuses, and has no way to show a
trace's spans before that. So this one module reaches behind the client's public methods.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
import opik
from opik import id_helpers, jsonable_encoder
from opik.api_objects.trace import TraceData
from opik.hooks import get_anonymizers
from opik.message_processing import messages

from opik_gate.judging.tool_calls import requests_of, tool_of
from opik_gate.opik_api import wire
from opik_gate.opik_api.traces import TRIAL_NAME
from opik_gate.text.chat import valid_unicode

Record = dict[str, Any]
_MOST_BYTES = 20_000_000  # of one record, as in the SDK
_TOO_LARGE = {"opik_truncated": True}


class Recording:
    """One trial's trace and spans, as Opik takes them."""

    def __init__(self, trace_id: str) -> None:
        self._trace_id, self.root_id = trace_id, ""
        self._records: dict[str, Record] = {}
        self.sent_by_others: list[Record] = []  # OpenTelemetry's, which its exporter uploads
        self._shown: set[str] = set()
        self.stray_tools: set[str] = set()  # called meanwhile, on a thread with no trial's context

    def add(self, record: Record) -> None:
        """A record comes at its start, at its end, and with each update."""
        known = self._records.setdefault(record["id"], {})
        known.update({key: value for key, value in record.items() if value is not None})

    def add_step(self, span: Record) -> None:
        ids = {"trace_id": self._trace_id, "parent_span_id": self.root_id}
        self.add(span | ids | {"id": id_helpers.generate_id(span["start_time"])})

    def new_spans(self) -> list[Record]:
        """The application's own, since the last call."""
        records = [one for one in list(self._records.values()) if "parent_span_id" in one]
        records += self.sent_by_others
        new = [_as_json(one) for one in records if one["id"] not in self._shown]
        self._shown.update(one["id"] for one in new)
        return new

    def trace_and_spans(self) -> tuple[Record, list[Record]]:
        trace, *spans = sorted(self._records.values(), key=lambda one: "trace_id" in one)
        started = (span for span in spans if "start_time" in span)  # or Opik refuses the batch
        return _to_send(trace, "trace"), [_to_send(span, "span") for span in started]


class _Tap:
    """Stands before the SDK's queue. What is not a trial's trace or span goes on to it."""

    def __init__(self, queue: Any, on_tool: Callable[[str], None] | None) -> None:
        self._queue, self._on_tool = queue, on_tool
        self.recordings: dict[str, Recording] = {}

    def put(self, message: Any, *args: Any, **options: Any) -> None:
        is_span = isinstance(message, messages.CreateSpanMessage)
        is_new = is_span or isinstance(message, messages.CreateTraceMessage)
        ours = is_new or isinstance(message, messages.UpdateSpanMessage)
        if ours and (recording := self.recordings.get(message.trace_id)):
            recording.add(message.as_payload_dict())
        else:
            if is_new:
                message.source = "experiment"  # or it would look like production
            for other in (
                list(self.recordings.values()) if is_span and message.type == "tool" else ()
            ):
                other.stray_tools.add(message.name or "")
            self._queue.put(message, *args, **options)
        if is_span and self._on_tool:
            for name in _tools_in(message):
                self._on_tool(name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._queue, name)


class Tracer(opik.Opik):
    def __init__(self, project: str, on_tool: Callable[[str], None] | None) -> None:
        """`on_tool` hears of each tool as early as the trace shows it."""
        super().__init__(project_name=project)
        self.on_tool = on_tool or (lambda name: None)
        self._tap = _Tap(self._streamer, on_tool)
        self._streamer = self._tap  # type: ignore[assignment]

    def sent_by_another_way(self, span: Record) -> None:
        if recording := self._tap.recordings.get(span["trace_id"]):
            recording.sent_by_others.append(span)

    @contextmanager
    def as_global_client(self) -> Iterator[None]:
        usual = opik.get_global_client()
        opik.set_global_client(self)
        try:
            yield
        finally:
            opik.set_global_client(usual)

    @contextmanager
    def trial(self, data: dict[str, Any]) -> Iterator[tuple[Recording, TraceData, Any]]:
        """With the trace and the root span, to be filled in. Run it in a context of its own."""
        opik.set_global_client(self, context_wise=True)
        project = self.project_name
        trace = TraceData(name=TRIAL_NAME, created_by="evaluation", project_name=project)
        recording = self._tap.recordings[trace.id] = Recording(trace.id)
        with opik.opik_context.trace_context(trace, self):
            with opik.start_as_current_span("task", project_name=project) as span:
                recording.root_id = span.id
                yield recording, trace, span
            # Whatever the application made of them. Its thread could be a customer's.
            trace.name, trace.input, trace.thread_id = TRIAL_NAME, data, None
        del self._tap.recordings[trace.id]


def _tools_in(span: Any) -> list[str]:
    """The tool that this span is of, or those that its model asks for."""
    kind = span.type
    if span.end_time is None and (current := opik.opik_context.get_current_span_data()):
        kind = current.type if current.id == span.span_id else kind  # its start leaves that out
    output = jsonable_encoder.encode(span.output) if kind == "llm" else None
    whole = wire.WholeSpan(
        "", "", span.name or "", type=kind, metadata=span.metadata, output=output
    )
    return list(filter(None, [tool_of(whole), *(name for _, name, _ in requests_of(whole))]))


def _as_json(record: Record) -> Record:
    encoded = jsonable_encoder.encode(record)
    with suppress(UnicodeEncodeError, TypeError):
        return msgspec.json.decode(msgspec.json.encode(encoded), type=Record)
    text = json.dumps(encoded, ensure_ascii=False, skipkeys=True, default=str)
    return dict(json.loads(valid_unicode(text), parse_constant=lambda _: None))


def _to_send(record: Record, kind: str) -> Record:
    record = _as_json(record) | {"source": "experiment"}
    for name in record.keys() & {"input", "output", "metadata"}:
        for anonymizer in get_anonymizers():
            record[name] = anonymizer.anonymize(record[name], field_name=name, object_type=kind)
        if len(msgspec.json.encode(record[name])) > _MOST_BYTES:
            record[name] = _TOO_LARGE
    return record
