"""Which of the application's functions a trace came in by."""

from opik_gate.opik_api import wire
from opik_gate.opik_api.client import Opik
from opik_gate.opik_api.traces import first_step


class Entrypoints:
    def __init__(self, opik: Opik) -> None:
        self._opik = opik
        # `@track` names a trace after its first step. Knowing those names spares most span reads,
        # of which Opik allows 30 a minute.
        self._tracked: set[str] = set()

    def of(self, trace: wire.Trace) -> str:
        # LangChain's tracer makes the application the trace, and hangs its steps directly on it.
        if trace.span_count == 0 or trace.made_by_langchain or trace.name in self._tracked:
            return trace.name
        if (step := first_step(self._opik, trace)) == trace.name:
            self._tracked.add(step)
        return step or trace.name
