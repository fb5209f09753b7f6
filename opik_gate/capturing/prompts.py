"""What the user said, where an integration logged a prompt or telemetry as the trace's input.

A system prompt belongs to the code under test. Frozen into an item, no fix could change it.
"""

from typing import Any

import msgspec
from msgspec import Struct

from opik_gate.errors import Blocked
from opik_gate.judging.answer import Turn
from opik_gate.judging.tool_calls import tool_calls_in, tool_of
from opik_gate.opik_api import wire
from opik_gate.opik_api.traces import root_spans
from opik_gate.text.chat import is_message, is_users, only_text, replies_in

_GIVE_IT = "Give what the user said with --input."


class Prompt(Struct, frozen=True):
    input: Any
    history: list[Turn] = []
    messages: list[Any] = []  # those after the input, which can tell of tool calls


def prompt_of(trace: wire.Trace, spans: list[wire.WholeSpan]) -> Prompt | None:
    """None if the trace's input is a function's own arguments."""
    logged, roots = msgspec.json.decode(trace.input), _roots(trace, spans)
    if logged is None:
        if len(roots) != 1:
            return None
        logged = roots[0].input
    elif not trace.integration and not _is_telemetry(logged):
        return None
    if trace.integration == "langchain":  # a chain's input is its own, and a bare model's a prompt
        lists: Any = logged.get("messages") if isinstance(logged, dict) else None
        return _split(trace, lists[0]) if _holds_lists(lists) else None
    if trace.integration == "crewai" or not isinstance(logged, dict):
        return None if trace.input != wire.NULL else Prompt(logged)

    values = [[logged], *logged.values()]
    if _is_telemetry(logged):
        models = sorted((s for s in spans if isinstance(s.input, dict)), key=lambda span: span.id)
        values += [span.input.get("gen_ai.input.messages") for span in models]
    talks = (v for v in values if isinstance(v, list) and v and is_message(v[0]))
    if messages := next(talks, None):
        return _split(trace, messages)
    if logged.keys() == {"args", "kwargs"} and not (logged["args"] and logged["kwargs"]):
        if not logged["args"][1:]:
            return Prompt(logged["args"][0] if logged["args"] else logged["kwargs"])
    elif not _is_telemetry(logged):
        texts = [logged.get(key) for key in ("query_str", "input")]
        return Prompt(next((text for text in texts if isinstance(text, str)), logged))
    raise Blocked(f"The trace {trace.id} does not show what the user said.", _GIVE_IT)


def logged_output(trace: wire.Trace, spans: list[wire.WholeSpan]) -> Any:
    """Google ADK and DSPy log it only on a root span."""
    output, roots = msgspec.json.decode(trace.output), _roots(trace, spans)
    if output is None and roots and not trace.error_info:
        return roots[-1].output if len(roots) == 1 or trace.integration == "dspy" else None
    return output


def _roots(trace: wire.Trace, spans: list[wire.WholeSpan]) -> list[wire.WholeSpan]:
    return [span for span in root_spans(trace, spans) if not tool_of(span)]


def _is_telemetry(logged: Any) -> bool:
    return isinstance(logged, dict) and any(key.startswith("gen_ai.") for key in logged)


def _holds_lists(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, list) and all(isinstance(one, dict) for one in first)


def _split(trace: wire.Trace, messages: list[Any]) -> Prompt:
    asked = [number for number, message in enumerate(messages) if is_users(message)]
    texts = [only_text(messages[number]) for number in asked]
    if not asked or None in texts:
        what = "a message that is not only text" if asked else "no message of the user's"
        raise Blocked(f"The prompt in trace {trace.id} has {what}.", _GIVE_IT)
    after = [messages[a + 1 : b] for a, b in zip(asked, [*asked[1:], None], strict=True)]
    *history, _ = (
        Turn(text, replies_in(rest), tool_calls_in([], rest))
        for text, rest in zip(texts, after, strict=True)
    )
    return Prompt(texts[-1], history, after[-1])
