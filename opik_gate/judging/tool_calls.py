"""The tool calls in a trace's spans, however the framework logs them."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from opik_gate.judging.answer import ToolCall, ToolError, tool_key
from opik_gate.judging.data import as_data
from opik_gate.opik_api import wire
from opik_gate.opik_api.client import Opik
from opik_gate.opik_api.traces import recent_tool_spans
from opik_gate.text.chat import text_of, unwrapped
from opik_gate.text.secrets import redact

_NO_TOOL = re.compile(r"\w*Prompt(With)?Templates?")  # LangChain logs these as tools too
_Request = tuple[str | None, str, dict[str, Any]]  # its id, tool and arguments
# How frameworks end a turn or hand it over. A model asks for these as it does for a tool.
_BUILT_IN = {
    "dspy": "submit|finish",
    "google-adk": "transfer_to_agent",
    "pydantic-ai": r"final_result(_\w+)?",
}
_REQUEST_TYPES = ("tool_call", "tool_use", "function_call")


def tool_of(span: wire.Span) -> str | None:
    if _is_built_in(span.name, span):
        return None
    if span.name.startswith(wire.OPENTELEMETRYS_TOOL):
        return span.name.removeprefix(wire.OPENTELEMETRYS_TOOL)
    return span.name if span.type == "tool" and not _NO_TOOL.fullmatch(span.name) else None


def requests_of(span: wire.WholeSpan) -> list[_Request]:
    """The calls that a model asked for."""
    return [one for one in _requests(span.output) if not _is_built_in(one[1], span)]


def traced_tools(opik: Opik, project_id: str | None) -> set[str]:
    """Those that production has called lately."""
    return set(
        filter(None, map(tool_of, recent_tool_spans(opik, project_id) if project_id else ()))
    )


def shows_steps(spans: Sequence[wire.Span]) -> bool:
    return any(span.type == "llm" or tool_of(span) for span in spans)


def tool_calls_in(spans: Sequence[wire.WholeSpan], messages: list[Any]) -> list[ToolCall]:
    """In order. A tool with no span of its own is known only by a model's request for it."""
    spans = sorted(spans, key=lambda span: (span.start_time is None, span.start_time, span.id))
    tools = {span.id: tool_of(span) for span in spans}
    # A tool that is both decorated and traced by its framework has a span within its span.
    outermost = (s for s in spans if tools[s.id] != tools.get(s.parent_span_id or ""))
    calls = [_call(name, span) for span in outermost if (name := tools[span.id])]

    of_models = [span for span in spans if span.type == "llm"]
    results = dict(_results([messages, *(span.input for span in of_models)]))
    spanned = {tool_key(call.name) for call in calls}
    unseen = {
        (id_, name, str(arguments)): ToolCall(name, arguments, _result(results.get(id_)))
        for id_, name, arguments in chain(_requests(messages), *map(requests_of, of_models))
        if tool_key(name) not in spanned and not any(_is_built_in(name, span) for span in spans)
    }
    return calls + list(unseen.values())


def _is_built_in(name: str, span: wire.Span) -> bool:
    own = _BUILT_IN.get(str(wire.integration_in(span.metadata)))
    return bool(own and re.fullmatch(own, name.removeprefix(wire.OPENTELEMETRYS_TOOL)))


def _call(name: str, span: wire.WholeSpan) -> ToolCall:
    given, result = span.input, unwrapped(span.output)
    if isinstance(given, dict) and given.keys() == {"input"} and _as_json(given["input"], dict):
        given = given["input"]  # the OpenAI Agents SDK's, as JSON text
    if isinstance(given, dict):  # OpenTelemetry's; DSPy's
        given = given.get("gen_ai.tool.call.arguments", given)
        given = given["kwargs"] if isinstance(given, dict) and given.keys() == {"kwargs"} else given
    if isinstance(result, dict) and "tool_call_id" in result:  # LangChain's message
        content, artifact = _result(result.get("content")), result.get("artifact")
        result = content if artifact is None else {"content": content, "artifact": artifact}
    elif isinstance(result, dict):
        result = result.get("gen_ai.tool.call.result", result) if result else result
    error = span.error_info
    raised = ToolError(error.exception_type, redact(error.message or "")) if error else None
    return ToolCall(name, _arguments(given), None if error else result, raised)


def _result(content: Any) -> Any:
    """A model is sent a tool's result as text."""
    return _as_json(content, (dict, list)) or content


def _requests(value: Any) -> Iterator[_Request]:
    """As OpenAI, Anthropic, Google and LangChain write them."""
    for node in _objects(value):
        inner = node.get("function") or node.get("function_call")
        asked = inner if isinstance(inner, dict) else node
        if (asked is inner or node.get("type") in _REQUEST_TYPES) and asked.get("name"):
            given = next((asked[k] for k in ("arguments", "args", "input") if k in asked), None)
            id_ = node.get("call_id") or asked.get("id") or node.get("id")
            if given is not None:  # else it is a tool's definition
                yield id_, str(asked["name"]), _arguments(given)


def _results(value: Any) -> Iterator[tuple[str | None, Any]]:
    for node in _objects(value):
        more = (
            node["additional_kwargs"] if isinstance(node.get("additional_kwargs"), dict) else {}
        )  # LlamaIndex's
        id_ = node.get("tool_call_id") or node.get("tool_use_id") or more.get("tool_call_id")
        if isinstance(id_, str) and (result := node.get("content") or text_of(node)):
            yield id_, result
        elif node.get("type") == "tool_call_response":
            yield node.get("id"), node.get("result", node.get("response"))
        elif node.get("type") == "function_call_output":
            yield node.get("call_id"), node.get("output")


def _objects(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _objects(part)


def _arguments(given: Any) -> dict[str, Any]:
    parsed = given if isinstance(given, dict) else _as_json(given, dict)
    if isinstance(parsed, dict):
        return parsed
    return {} if given in (None, "") else {"input": given}


def _as_json(text: Any, kind: type | tuple[type, ...]) -> Any:
    with suppress(TypeError, ValueError, RecursionError):
        if isinstance(value := json.loads(text), kind):
            return as_data(value)
    return None
