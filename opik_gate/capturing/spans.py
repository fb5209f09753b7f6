"""What a trace's spans add: the function that it came in by, and the tools that it called."""

from msgspec.structs import replace

from opik_gate.capturing.case import Case
from opik_gate.opik_api.client import Opik
from opik_gate.opik_api.traces import root_spans, spans_of


class SpanReader:
    def __init__(self, opik: Opik) -> None:
        self._opik = opik
        # `@track` names a trace after its first step. If that is its only one, knowing the name
        # spares a read, of which Opik allows 30 a minute.
        self._tracked: set[str] = set()

    def with_spans(self, case: Case) -> Case:
        trace = case.trace
        assert trace
        if trace.span_count == 0 or (trace.is_one_step and trace.name in self._tracked):
            return replace(case, entrypoint=trace.name)
        spans = spans_of(self._opik, trace)
        # LangChain's tracer makes the application the trace, and hangs its steps directly on it.
        roots = [] if trace.integration == "langchain" else root_spans(trace, spans)
        step = roots[0].name if roots else None
        if step == trace.name:
            self._tracked.add(trace.name)
        return replace(case, entrypoint=step or trace.name, spans=spans)
