"""Tracing a trial with Opik's SDK, and keeping its records instead of letting the SDK send them.

The SDK uploads every two seconds, drops what a server error refuses, and has no way to show a
trace's spans before that. So this one module reaches behind the client's public methods.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
import opik
from opik import jsonable_encoder
from opik.api_objects.trace import TraceData
from opik.hooks import get_anonymizers
from opik.message_processing import messages

from opik_gate.chat import valid_unicode
from opik_gate.opik_api.traces import TRIAL_NAME

Record = dict[str, Any]
_MOST_BYTES = 20_000_000  # of one record, as in the SDK
_TOO_LARGE = {"opik_truncated": True}


class Recording:
    """One trial's trace and spans, as Opik takes them."""

    def __init__(self) -> None:
        self._records: dict[str, Record] = {}
        self._shown: set[str] = set()
        self.stray_tools: set[str] = set()  # called meanwhile, on a thread with no trial's context

    def add(self, record: Record) -> None:
        """A record comes at its start, at its end, and with each update."""
        known = self._records.setdefault(record["id"], {})
        known.update({key: value for key, value in record.items() if value is not None})

    def new_spans(self) -> list[Record]:
        """The application's own, since the last call."""
        records = [one for one in list(self._records.values()) if "parent_span_id" in one]
        new = [_as_json(one) for one in records if one["id"] not in self._shown]
        self._shown.update(one["id"] for one in new)
        return new

    def trace_and_spans(self) -> tuple[Record, list[Record]]:
        trace, *spans = sorted(self._records.values(), key=lambda one: "trace_id" in one)
        started = (span for span in spans if "start_time" in span)  # or Opik refuses the batch
        return _to_send(trace, "trace"), [_to_send(span, "span") for span in started]


class _Tap:
    """Stands before the SDK's queue. What is not a trial's trace or span goes on to it."""

    def __init__(self, queue: Any) -> None:
        self._queue = queue
        self.recordings: dict[str, Recording] = {}

    def put(self, message: Any, *args: Any, **options: Any) -> None:
        kinds = (messages.CreateTraceMessage, messages.CreateSpanMessage)
        ours = isinstance(message, (*kinds, messages.UpdateSpanMessage))
        if ours and (recording := self.recordings.get(message.trace_id)):
            recording.add(message.as_payload_dict())
            return
        if isinstance(message, kinds):
            message.source = "experiment"  # or it would look like production
        if isinstance(message, messages.CreateSpanMessage) and message.type == "tool":
            for recording in list(self.recordings.values()):
                recording.stray_tools.add(message.name or "")
        self._queue.put(message, *args, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._queue, name)


class Tracer(opik.Opik):
    def __init__(self, project: str) -> None:
        super().__init__(project_name=project)
        self._tap = _Tap(self._streamer)
        self._streamer = self._tap  # type: ignore[assignment]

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
        recording = self._tap.recordings[trace.id] = Recording()
        with opik.opik_context.trace_context(trace, self):
            with opik.start_as_current_span("task", project_name=project) as span:
                yield recording, trace, span
            # Whatever the application made of them. Its thread could be a customer's.
            trace.name, trace.input, trace.thread_id = TRIAL_NAME, data, None
        del self._tap.recordings[trace.id]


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
