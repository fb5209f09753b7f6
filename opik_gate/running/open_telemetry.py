"""Joining the application's OpenTelemetry spans to their trial, and seeing its tools in them."""

import gc
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

from opik_gate.judging.tool_calls import tool_of
from opik_gate.opik_api import wire
from opik_gate.running.tracing import Tracer


@contextmanager
def joined(tracer: Tracer) -> Iterator[list[Any]]:
    """The application's tracer providers. Left alone, they would log trials as production."""
    providers: list[Any] = []
    if sdk := sys.modules.get("opentelemetry.sdk.trace"):
        gc.unfreeze()
        kinds = [sdk.TracerProvider]
        for kind in kinds:
            kinds += kind.__subclasses__()
        providers = [one for one in gc.get_referrers(*kinds) if type(one) in kinds]
    watched = [tracer]
    for provider in providers:
        provider.add_span_processor(_processor(watched))
    try:
        yield providers
    finally:
        watched.clear()  # a processor cannot be removed


def _processor(tracers: list[Tracer]) -> Any:
    from opik.integrations.otel import OpikSpanProcessor

    class Watching(OpikSpanProcessor):
        def on_start(self, span: Any, parent_context: Any = None) -> None:
            for tracer in tracers:
                if "opik.span_id" not in span.attributes:  # else the application has joined it
                    super().on_start(span, parent_context)
                if tool := tool_of(wire.Span("", "", span.name, metadata=_origin(span))):
                    tracer.on_tool(tool)

        def on_end(self, span: Any) -> None:
            for tracer in tracers:
                tracer.sent_by_another_way(_as_record(span))

    return Watching()


def _origin(span: Any) -> dict[str, str]:
    return {"integration": span.instrumentation_scope.name}


def _as_record(span: Any) -> dict[str, Any]:
    """As Opik will hold it, in the parts that tell of tools."""

    def parts(*names: str) -> dict[str, Any]:
        found = {name: span.attributes[name] for name in names if name in span.attributes}
        for name, text in found.items():
            with suppress(TypeError, ValueError):
                found[name] = json.loads(text) if text[:1] in "[{" else text
        return found

    raised = next((event.attributes for event in span.events if event.name == "exception"), None)
    error = raised and {
        "exception_type": raised["exception.type"].rpartition(".")[2],
        "message": raised.get("exception.message"),
    }
    return {
        "id": span.attributes.get("opik.span_id", ""),
        "trace_id": span.attributes.get("opik.trace_id", ""),
        "parent_span_id": span.attributes.get("opik.parent_span_id"),
        "name": span.name,
        "type": "llm" if "gen_ai.output.messages" in span.attributes else "general",
        "start_time": datetime.fromtimestamp(span.start_time / 1e9, UTC),
        "input": parts("gen_ai.tool.call.arguments"),
        "output": parts("gen_ai.tool.call.result", "gen_ai.output.messages"),
        "metadata": _origin(span),
        "error_info": error,
    }
