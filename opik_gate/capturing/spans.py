"""What a trace's spans add: the function that it came in by, and the tools that it called."""

from msgspec.structs import replace

from opik_gate.capturing.case import Case
from opik_gate.opik_api import wire
from opik_gate.opik_api.client import Opik
from opik_gate.opik_api.traces import spans_of


class SpanReader:
    def __init__(self, opik: Opik) -> None:
        self._opik = opik
        # `@track` names a trace after its first step. If that is its only one, knowing the name
        # spares a read, of which Opik allows 30 a minute.
        self._tracked: set[str] = set()

    def with_spans(self, case: Case) -> Case:
        trace = case.trace
        assert trace
        just_a_root = trace.is_one_step and wire.NULL not in (trace.input, trace.output)
        if trace.span_count == 0 or (just_a_root and trace.name in self._tracked):
            return replace(case, entrypoint=trace.name)
        spans = spans_of(self._opik, trace)
        # LangChain's tracer makes the application the trace, and hangs its steps directly on it.
        step = None if trace.integration == "langchain" else _first_step(trace, spans)
        if step == trace.name:
            self._tracked.add(trace.name)
        return replace(case, entrypoint=step or trace.name, spans=spans)


def _first_step(trace: wire.Trace, spans: list[wire.WholeSpan]) -> str | None:
    roots = [span for span in spans if span.parent_span_id is None]
    roots.sort(key=lambda span: (span.start_time or trace.start_time, span.id))
    return roots[0].name if roots else None
