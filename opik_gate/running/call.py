"""How the application takes an item's inputs: its earlier turns', then the one under test."""

import inspect
from copy import deepcopy
from typing import Any

from opik_gate.chat import RESUME_KEY, THREAD_KEY
from opik_gate.errors import Blocked
from opik_gate.opik_api import wire

_NOT_INPUT = ("tags", "source_trace_id", "expected_output", wire.ON_SOURCE_TRACE)
_BY_KEYWORD = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def calls_for(app: Any, item: wire.WholeItem) -> list["Call"]:
    """It blocks unless the two fit."""
    rest = {key: value for key, value in item.data.items() if key not in _NOT_INPUT}
    inputs = [*(turn["input"] for turn in item.history or ()), item.data.get("input", rest)]
    return [Call(app, given, item) for given in inputs]


class Call:
    """One input, and how the application takes it."""

    def __init__(self, app: Any, given: Any, item: wire.WholeItem) -> None:
        self.given, self._app, self._in_a_conversation = given, app, item.history is not None
        self._resumes = isinstance(given, dict) and given.keys() == {RESUME_KEY}
        self._keywords: list[str] | None = None  # None: the input is passed whole
        self._thread_parameters: list[str] = []
        if not hasattr(app, "invoke"):
            self._fit(inspect.signature(app), item.id)

    def start(self, thread_id: str) -> Any:
        given = deepcopy(self.given)  # the trace holds the original, to show what was tested
        if self._in_a_conversation:
            given = _moved_to(thread_id, given)
        if self._resumes and self._keywords is None:
            from langgraph.types import Command  # only LangGraph logs such an input

            given = Command(resume=given[RESUME_KEY])
        if hasattr(self._app, "invoke"):
            if "config" not in inspect.signature(self._app.invoke).parameters:
                return self._app.invoke(given)
            ids = {"thread_id": thread_id, "session_id": thread_id}  # LangGraph's, and LangChain's
            return self._app.invoke(given, config={"configurable": ids})
        threads = dict.fromkeys(self._thread_parameters, thread_id)
        if self._keywords is None:
            return self._app(given, **threads)
        return self._app(**{key: given[key] for key in self._keywords}, **threads)

    def _fit(self, signature: inspect.Signature, item_id: str) -> None:
        parameters = list(signature.parameters.values())
        by_name = {one.name: one for one in parameters if one.kind in _BY_KEYWORD}
        keys = list(self.given) if isinstance(self.given, dict) and not self._resumes else None
        takes_any = any(one.kind is one.VAR_KEYWORD for one in parameters)
        keywords = [key for key in keys or () if takes_any or key in by_name]
        for name, parameter in by_name.items():
            needed = self._in_a_conversation or parameter.default is parameter.empty
            if THREAD_KEY.fullmatch(name) and needed and name not in keywords and parameters[1:]:
                self._thread_parameters.append(name)
        threads = dict.fromkeys(self._thread_parameters)

        if (keywords or keys == []) and _binds(signature, **dict.fromkeys(keywords), **threads):
            self._keywords = keywords
            return
        wants_text = bool(parameters) and parameters[0].annotation in (str, "str")
        if _binds(signature, None, **threads) and not (wants_text and isinstance(self.given, dict)):
            return
        given = f"the keys {', '.join(self.given)}" if isinstance(self.given, dict) else "one value"
        name = getattr(self._app, "__name__", "the application")
        raise Blocked(
            f"The input of item {item_id} has {given}, which does not fit "
            f"{name}({', '.join(signature.parameters)}).",
            "Name the function's parameters after the input's keys, or edit that item.",
        )


def _moved_to(thread_id: str, given: Any) -> Any:
    """A captured input names the customer's own conversation, which a test must stay out of."""
    if not isinstance(given, dict):
        return given
    moved = {key: _moved_to(thread_id, value) for key, value in given.items()}
    for key in filter(THREAD_KEY.fullmatch, given):
        moved[key] = int(thread_id[:7], 16) if isinstance(given[key], int) else thread_id
    return moved


def _binds(signature: inspect.Signature, /, *args: Any, **keywords: Any) -> bool:
    try:
        signature.bind(*args, **keywords)
    except TypeError:
        return False
    return True
