"""The tool calls in a trace's spans, however the framework logs them."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from opik_gate.chat import this_turn, unwrapped
from opik_gate.judging.answer import ToolCall
from opik_gate.judging.told import as_data
from opik_gate.opik_api import wire

_NO_TOOL = re.compile(r"\w*Prompt(With)?Templates?")  # LangChain logs these as tools too
_REQUEST_TYPES = ("tool_call", "tool_use", "function_call")


def tool_of(span: wire.Span) -> str | None:
    if span.name.startswith(wire.OPENTELEMETRYS_TOOL):
        return span.name.removeprefix(wire.OPENTELEMETRYS_TOOL)
    return span.name if span.type == "tool" and not _NO_TOOL.fullmatch(span.name) else None


def tool_calls_in(spans: Sequence[wire.WholeSpan], returned: Any = None) -> list[ToolCall]:
    """In order. A tool with no span of its own is known only by a model's request for it."""
    spans = sorted(spans, key=lambda span: (span.start_time is None, span.start_time, span.id))
    tools = {span.id: tool_of(span) for span in spans}
    # A tool that is both decorated and traced by its framework has a span within its span.
    outermost = (s for s in spans if tools[s.id] != tools.get(s.parent_span_id or ""))
    calls = [_call(name, span) for span in outermost if (name := tools[span.id])]

    of_models = [span for span in spans if span.type == "llm"]
    messages = this_turn(returned)
    results = dict(_results([messages, *(span.input for span in of_models)]))
    requests = list(_requests([span.output for span in of_models])) or list(_requests(messages))
    spanned = {call.name for call in calls}
    unseen = {
        (id_, name, str(arguments)): ToolCall(name, arguments, results.get(id_))
        for id_, name, arguments in requests
        if name not in spanned
    }
    return calls + list(unseen.values())


def _call(name: str, span: wire.WholeSpan) -> ToolCall:
    given, result = span.input, unwrapped(span.output)
    if isinstance(given, dict) and given.keys() == {"input"} and _as_json(given["input"], dict):
        given = given["input"]  # the OpenAI Agents SDK's, as JSON text
    if isinstance(given, dict):
        given = given.get("gen_ai.tool.call.arguments", given)
    if isinstance(result, dict) and "tool_call_id" in result:  # LangChain's message
        result = _as_json(result.get("content"), (dict, list)) or result.get("content")
    elif isinstance(result, dict):
        result = result.get("gen_ai.tool.call.result", result)
    error = span.error_info.in_words if span.error_info else None
    return ToolCall(name, _arguments(given), result, error)


def _requests(value: Any) -> Iterator[tuple[str | None, str, dict[str, Any]]]:
    """Each one's id, tool and arguments, as OpenAI, Anthropic, Google and LangChain write them."""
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
        if isinstance(id_ := node.get("tool_call_id") or node.get("tool_use_id"), str):
            yield id_, node.get("content")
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
