"""What the user was told, from what an application returned or a trace logged.

Right words in a source or in the model's reasoning must not pass a wrong answer, and nothing that
the user sees may escape the judge. Where a result could be read either way, it blocks.
"""

import ast
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

from opik_gate.errors import Blocked
from opik_gate.judging.data import as_data, first_unknown, is_unknown
from opik_gate.text.chat import is_conversation, replies_in, texts_in, this_turn, unwrapped

ALL_PARTS = "*"
# Frameworks' results: the part that holds the answer, and others that tell the kind.
_RESULTS = {
    "final_output": ("new_items",),  # the OpenAI Agents SDK
    "output": ("all_messages", "_output_tool_name", "output_text"),  # Pydantic AI; OpenAI
    "response": ("source_nodes", "current_agent_name"),  # LlamaIndex
    "message": ("additional_kwargs",),
    "raw": ("tasks_output",),  # CrewAI
}
_DSPYS_OWN = ("reasoning", "rationale", "trajectory", "history", "termination_reason")
_THE_ANSWER = re.compile(r"(final_)?(answer|output|response|reply|text|content|messages)")
_SAYS = re.compile(
    r"(?!error)(\w+_)?(answer|output|response|reply|result|generation|completion|text|content"
    r"|messages?)"
)
_BEHIND_THE_ANSWER = re.compile(
    r"(\w+_)?(sources?|context|documents|docs|passages|chunks|citations|evidence|reasoning"
    r"|thoughts?|steps)"
)
_NO_TEXT = re.compile(r"(\w+_)?(id|model)")
_OF_A_MESSAGE = re.compile(r"role|type|name|content|parts|blocks|refusal|tool_calls|\w+_reason")
_ABSENT: Any = object()


def told_in(returned: Any, given: Any, parts: Sequence[str] = (), logged: bool = False) -> Any:
    """Text or JSON data, and an empty text for nothing. `parts` is the policy's `app_answer`."""
    final = _final(returned, logged)
    named = (_named(one, parts) for one in (returned, unwrapped(returned), final))
    if found := next(filter(None, named), None):
        each = {name: _said(as_data(_final(part, logged)), given) for name, part in found.items()}
        told = each if len(parts) > 1 else each.popitem()[1]
    elif ALL_PARTS in parts:
        told = as_data(final)
    else:
        told = _unaided(final, given, logged)
    if (unknown := first_unknown(told)) is not None:
        raise _ambiguous(f"a {unknown.kind}", unknown.parts)
    shown = told.values() if isinstance(told, dict) and parts[1:] else [told]
    return "" if all(map(_says_nothing, shown)) else told


def messages_in(returned: Any, given: Any = None) -> list[Any]:
    """Those of this turn, if it returned any."""
    with suppress(Blocked):
        return this_turn(as_data(_final(returned, False)), given)
    return []


def _unaided(final: Any, given: Any, logged: bool) -> Any:
    data = as_data(final)
    if isinstance(data, dict) and ("messages" in data or not is_conversation(data)):
        return _of_state(data, given)
    if isinstance(final, dict) and "role" in final and not logged:  # a message of its own making
        more = [n for n, part in data.items() if _has_text(part) and not _is(_OF_A_MESSAGE, n)]
        if more := [name for name in more if not _is(_NO_TEXT, name)]:
            raise _ambiguous("several texts", ["content", *more])
    if isinstance(data, list) and not is_conversation(data):
        texts = {str(number): part for number, part in enumerate(data) if _has_text(part)}
        mixed = len({type(part) for part in texts.values()}) > 1
        if mixed or (isinstance(final, tuple) and len(texts) > 1):  # as in `return answer, sources`
            raise _ambiguous("several texts", list(texts))
        if len(data) == 1 and isinstance(data[0], dict):
            return [_of_state(data[0], given)]
    return _said(data, given)


def _final(result: Any, logged: bool) -> Any:
    """A dict is a framework's result only as Opik logs one. Live, it is the application's own."""
    result = unwrapped(result)
    if (fields := _prediction(result)) is not None:
        own = {name: part for name, part in fields.items() if name not in _DSPYS_OWN}
        return own if len(own) != 1 else own.popitem()[1]
    if isinstance(result, dict) and result.keys() == {"final_result"}:  # Pydantic AI's, as logged
        return result["final_result"]
    if not isinstance(result, str) and (logged or not isinstance(result, dict)):
        for name, marks in _RESULTS.items():
            marked = any(_part(result, mark) is not _ABSENT for mark in marks)
            if marked and (part := _part(result, name)) is not _ABSENT:
                return part
    return result


def _is(kind: re.Pattern[str], name: str) -> bool:
    return bool(kind.fullmatch(re.sub(r"(?<=[a-z])(?=[A-Z])|[ -]", "_", name).lower()))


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
        if isinstance(value, list | tuple) and name.isdigit():
            return value[int(name)]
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
    others = [str(key) for key in value if key not in parts] if isinstance(value, Mapping) else []
    for path in parts if found else ():
        if path not in found and (near := get_close_matches(path, others, 1, 0.8)):
            reason = f"The policy's app_answer names {path}, and the result has {near[0]}."
            raise Blocked(reason, "Correct that name.")
    return found


def _said(data: Any, given: Any) -> Any:
    return replies_in(data, given) if is_conversation(data) else data


def _of_state(state: dict[str, Any], given: Any) -> Any:
    """A graph's state, an answer beside its sources, or plain structured output."""
    given = given if isinstance(given, dict) else {"": given}
    question = [value for value in given.values() if isinstance(value, str)]
    parts = {
        name: part
        for name, part in state.items()
        if _is(_SAYS, name) or not (part == given.get(name, _ABSENT) or part in question)
    }
    talk = is_conversation(state)
    if talk:
        parts["messages"] = replies_in(state, given)
    if asked := parts.pop("__interrupt__", None):  # what LangGraph asks the user
        values = [one.get("value", one) if isinstance(one, dict) else one for one in _listed(asked)]
        values = [*filter(None, _listed(parts.get("messages"))), *values]
        parts["messages"] = values if values[1:] else values[0]
    texts: dict[str, Any] = {}
    for name, part in parts.items():
        shown = _has_text(part) or (talk and _is(_SAYS, name) and type(part) in (int, float))
        if shown and not _is(_NO_TEXT, name) and part not in texts.values():
            texts[name] = part
    named_like_an_answer = any(_is(_SAYS, name) or _is(_BEHIND_THE_ANSWER, name) for name in texts)
    if len(texts) > 1 and named_like_an_answer:
        raise _ambiguous("several texts", list(texts))
    if talk or asked:
        said = [part for name, part in texts.items() if _is(_SAYS, name)]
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
    if any(_is(_THE_ANSWER, name) for name in told):
        return all(_says_nothing(part) for name, part in told.items() if _is(_SAYS, name))
    return all(part in (None, "") for name, part in told.items() if "error" not in name.lower())


def _ambiguous(what: str, parts: Sequence[str]) -> Blocked:
    likely = next((name for name in parts if _is(_SAYS, name)), parts[0] if parts else "NAME")
    return Blocked(
        f"The application returned {what}, and which parts the user sees is unknown: "
        f"{', '.join(parts[:20]) or 'it has none'}.",
        f'Name those in the policy, as `app_answer: [{likely}]`, or "*" for all of them.',
    )
