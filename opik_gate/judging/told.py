"""What the user was told, from what an application returned or a trace logged.

Right words in a source or in the model's reasoning must not pass a wrong answer, and nothing that
the user sees may escape the judge. Where a result could be read either way, it blocks.
"""

import ast
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from opik_gate.chat import is_conversation, replies_in, texts_in, this_turn, unwrapped
from opik_gate.errors import Blocked
from opik_gate.judging.data import as_data, first_unknown, is_unknown

ALL_PARTS = "*"
# Frameworks' results: the part that holds the answer, and others that tell the kind.
_RESULTS = {
    "final_output": ("new_items",),  # the OpenAI Agents SDK
    "output": ("all_messages", "_output_tool_name", "output_text"),  # Pydantic AI; OpenAI
    "final_result": ("final_result",),  # Pydantic AI, as OpenTelemetry logs it
    "response": ("source_nodes", "current_agent_name"),  # LlamaIndex
    "message": ("additional_kwargs",),
    "raw": ("tasks_output",),  # CrewAI
}
_DSPYS_OWN = ("reasoning", "rationale", "trajectory", "history", "termination_reason")
_SAYS = re.compile(
    r"(\w+_)?(answer|output|response|reply|result|generation|completion|text|content|messages?)"
)
_BEHIND_THE_ANSWER = re.compile(
    r"(\w+_)?(sources?|context|documents|docs|passages|citations|reasoning|thoughts?|steps)"
)
_NO_TEXT = re.compile(r"(\w+_)?(id|model)")
_ABSENT: Any = object()


def told_in(returned: Any, given: Any, parts: Sequence[str] = ()) -> Any:
    """Text or JSON data, and an empty text for nothing. `parts` is the policy's `app_answer`."""
    final = _final(returned)
    if (
        named := _named(returned, parts)
        or _named(unwrapped(returned), parts)
        or _named(final, parts)
    ):
        each = {name: _said(as_data(_final(part))) for name, part in named.items()}
        told = each if len(parts) > 1 else each.popitem()[1]
    elif ALL_PARTS in parts:
        told = as_data(final)
    else:
        told = _said(data := as_data(final))
        if isinstance(data, dict) and not _is_a_reply(data):
            told = _of_state(data, given)
    if (unknown := first_unknown(told)) is not None:
        raise _ambiguous(f"a {unknown.kind}", unknown.parts)
    return "" if _says_nothing(told) else told


def messages_in(returned: Any) -> list[Any]:
    """Those of this turn, if it returned any."""
    with suppress(Blocked):
        return this_turn(as_data(_final(returned)))
    return []


def _final(result: Any) -> Any:
    result = unwrapped(result)
    if (fields := _prediction(result)) is not None:
        own = {name: part for name, part in fields.items() if name not in _DSPYS_OWN}
        return own if len(own) != 1 else own.popitem()[1]
    if not isinstance(result, str):
        for name, marks in _RESULTS.items():
            marked = any(_part(result, mark) is not _ABSENT for mark in marks)
            if marked and (part := _part(result, name)) is not _ABSENT:
                return part
    return result


def _prediction(result: Any) -> dict[str, Any] | None:
    """DSPy's, live or as the text that Opik logs for it."""
    if type(result).__name__ == "Prediction" and hasattr(result, "items"):
        return dict(result.items())
    if isinstance(result, str) and (text := re.fullmatch(r"Prediction\((.*)\)", result, re.S)):
        pairs = re.findall(r"^ {4}(\w+)=(.*?),?$", text[1], re.M)
        return {name: _literal(value) for name, value in pairs} or None
    return None


def _literal(text: str) -> Any:
    with suppress(ValueError, SyntaxError, RecursionError):
        return ast.literal_eval(text)
    return text


def _part(value: Any, name: str) -> Any:
    with suppress(Exception):
        return value[name] if isinstance(value, Mapping) and name in value else getattr(value, name)
    return _ABSENT


def _named(value: Any, parts: Sequence[str]) -> dict[str, Any]:
    found = {}
    for path in () if isinstance(value, str | bytes) else parts:
        part = _prediction(value) or value
        for name in path.split("."):
            part = _part(part, name) if part is not _ABSENT else part
        if part is not _ABSENT and not callable(part):
            found[path] = part
    return found


def _is_a_reply(data: dict[str, Any]) -> bool:
    return "messages" not in data and is_conversation(data)


def _said(data: Any) -> Any:
    return replies_in(data) if is_conversation(data) else data


def _of_state(state: dict[str, Any], given: Any) -> Any:
    """A graph's state, an answer beside its sources, or plain structured output."""
    given = given if isinstance(given, dict) else {"": given}
    question = [value for value in given.values() if isinstance(value, str)]
    parts = {
        name: part
        for name, part in state.items()
        if _SAYS.fullmatch(name) or not (part == given.get(name, _ABSENT) or part in question)
    }
    talk = is_conversation(state)
    if talk:
        parts["messages"] = replies_in(state)
    if asked := parts.pop("__interrupt__", None):  # what LangGraph asks the user
        values = [one.get("value", one) if isinstance(one, dict) else one for one in _listed(asked)]
        parts["messages"] = [*filter(None, _listed(parts.get("messages"))), *values]
    texts: dict[str, Any] = {}
    for name, part in parts.items():
        if _has_text(part) and not _NO_TEXT.fullmatch(name) and part not in texts.values():
            texts[name] = part
    telling = any(_SAYS.fullmatch(name) or _BEHIND_THE_ANSWER.fullmatch(name) for name in texts)
    if len(texts) > 1 and telling:
        raise _ambiguous("several texts", list(texts))
    if talk or asked:
        said = [part for name, part in texts.items() if _SAYS.fullmatch(name)]
        if texts and not said:
            raise _ambiguous("no reply, but other text", list(texts))
        return said[0] if said else ""
    return parts or state


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _has_text(part: Any) -> bool:
    if isinstance(part, dict | list) and not is_unknown(part):
        return any(map(_has_text, part.values() if isinstance(part, dict) else part))
    return is_unknown(part) or (isinstance(part, str) and bool(part.strip()))


def _says_nothing(told: Any) -> bool:
    """{"entities": []} says something, where {"answer": null, "error": "…"} does not."""
    if not isinstance(told, dict):
        return not any(text.strip() for text in texts_in(told))
    if said := [part for name, part in told.items() if _SAYS.fullmatch(name)]:
        return all(map(_says_nothing, said))
    return all(part in (None, "") for part in told.values())


def _ambiguous(what: str, parts: Sequence[str]) -> Blocked:
    likely = next((name for name in parts if _SAYS.fullmatch(name)), "NAME")
    return Blocked(
        f"The application returned {what}, and which parts the user sees is unknown: "
        f"{', '.join(parts[:20]) or 'it has none'}.",
        f'Name those in the policy, as `app_answer: [{likely}]`, or "*" for all of them.',
    )
