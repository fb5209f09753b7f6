"""How the application takes an item's inputs: its earlier turns', then the one under test."""

import inspect
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any, get_type_hints

from pydantic import ValidationError

from opik_gate.errors import Blocked
from opik_gate.judging.answer import ToolCall, recorded_calls
from opik_gate.opik_api import wire
from opik_gate.running.typed import as_annotated
from opik_gate.text.chat import RESUME_KEY, THREAD_KEY, question_in

_OURS = ("tags", "source_trace_id", "expected_output", wire.ON_SOURCE_TRACE)
_ANSWER_KEY = re.compile(r"(expected|reference|gold|golden|ideal)(_\w+)?|(\w+_)?truth|answer", re.I)
_WANTS_TEXT = re.compile(r"(user_)?(question|query|message|text|prompt)")
_BY_KEYWORD = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)

if sys.version_info >= (3, 14):  # an annotation may name what only type checkers import
    from annotationlib import Format

    _signature = partial(inspect.signature, annotation_format=Format.FORWARDREF)
else:
    _signature = inspect.signature


def calls_for(app: Any, item: wire.WholeItem, withhold: Sequence[str]) -> list["Call"]:
    """One for each turn. It blocks if the input does not fit the application's signature."""
    recorded = recorded_calls(item.data)
    ours = {*_OURS, *["tool_calls"] * bool(recorded), *["history"] * (item.history is not None)}
    row = {key: value for key, value in item.data.items() if key not in ours}
    columns = {k: v for k, v in row.items() if k.casefold() not in map(str.casefold, withhold)}
    if "input" in row:
        columns.pop("input", None)
        turns = [(turn["input"], recorded_calls(turn)) for turn in item.history or ()]
        turns.append((row["input"], recorded))
        return [Call(app, item, given, given, columns, calls) for given, calls in turns]
    # A function gets a column that looks like the answer key only if it asks for it by name.
    passed = {key: value for key, value in columns.items() if not _ANSWER_KEY.fullmatch(key)}
    return [Call(app, item, row, passed, columns, recorded)]


class Call:
    """One input, and how the application takes it."""

    def __init__(
        self,
        app: Any,
        item: wire.WholeItem,
        given: Any,
        passed: Any,
        columns: Mapping[str, Any],
        recorded: list[ToolCall],
    ) -> None:
        self.given, self.recorded = given, recorded  # as the judge is shown it, and as traced
        self._app, self._in_a_conversation = app, item.history is not None
        self._resumes = isinstance(passed, dict) and passed.keys() == {RESUME_KEY}
        self._arguments: list[Any] = [passed]
        self._keywords: dict[str, Any] = {}
        self._thread_parameters: list[str] = []
        self._types: dict[Any, Any] = {}
        if not hasattr(app, "invoke"):
            self._fit(_signature(app), passed, columns, item.id)

    def start(self, thread_id: str) -> Any:
        arguments, keywords = self._values(thread_id)
        if self._resumes and arguments:
            from langgraph.types import Command  # only LangGraph logs such an input

            arguments = [Command(resume=arguments[0][RESUME_KEY])]
        if not hasattr(self._app, "invoke"):
            return self._app(*arguments, **keywords)
        if "config" not in _signature(self._app.invoke).parameters:
            return self._app.invoke(*arguments)
        ids = {"thread_id": thread_id, "session_id": thread_id}  # LangGraph's, and LangChain's
        return self._app.invoke(*arguments, config={"configurable": ids})

    def _values(self, thread_id: str) -> tuple[list[Any], dict[str, Any]]:
        values: dict[Any, Any] = deepcopy(dict(enumerate(self._arguments)) | self._keywords)
        if self._in_a_conversation:
            values = _moved_to(thread_id, values)
        values = {key: as_annotated(value, self._types.get(key)) for key, value in values.items()}
        arguments = [values.pop(0)] if self._arguments else []
        return arguments, values | dict.fromkeys(self._thread_parameters, thread_id)

    def _fit(
        self, signature: inspect.Signature, passed: Any, columns: Mapping[str, Any], item_id: str
    ) -> None:
        parameters = list(signature.parameters.values())
        by_name = {one.name: one for one in parameters if one.kind in _BY_KEYWORD}
        takes_any = any(one.kind is one.VAR_KEYWORD for one in parameters)
        keyed = passed if isinstance(passed, dict) and not self._resumes else None
        own = {key: value for key, value in (keyed or {}).items() if takes_any or key in by_name}
        beside = {key: value for key, value in columns.items() if key in by_name}
        for name, parameter in by_name.items():
            needed = self._in_a_conversation or parameter.default is parameter.empty
            if (
                THREAD_KEY.fullmatch(name)
                and needed
                and name not in beside | own
                and parameters[1:]
            ):
                self._thread_parameters.append(name)
        threads = dict.fromkeys(self._thread_parameters)
        first = parameters[0] if parameters else None
        hints = _hints(self._app, parameters)
        called = f"{getattr(self._app, '__name__', 'the application')}({', '.join(by_name)})"

        if (own or keyed == {}) and _binds(signature, **beside | own, **threads):
            self._arguments, self._keywords = [], beside | own
        else:
            beside.pop(first.name if first else "", None)
            wants_text = bool(first) and hints.get(parameters[0].name) in (str, "str")
            untyped = first and first.name not in hints and _WANTS_TEXT.fullmatch(first.name)
            if (wants_text or untyped) and (question := question_in(passed)) is not None:
                self._arguments = [question]
            fits = _binds(signature, None, **beside, **threads)
            if not fits or (wants_text and isinstance(self._arguments[0], dict)):
                has = f"the keys {', '.join(passed)}" if isinstance(passed, dict) else "one value"
                raise Blocked(
                    f"The input of item {item_id} has {has}, which does not fit {called}.",
                    "Name the function's parameters after the input's keys, or edit that item.",
                )
            self._keywords = beside
        self._types = {**hints, 0: hints.get(first.name) if first else None}
        try:
            self._values("0" * 7)
        except ValidationError as error:
            [problem, *_] = error.errors()
            where = ".".join(map(str, (error.title, *problem["loc"])))
            raise Blocked(
                f"The input of item {item_id} does not fit {called}: {where}.",
                "Edit that item, or the parameter's type.",
                quote=problem["msg"],
            ) from None


def _hints(app: Any, parameters: list[inspect.Parameter]) -> dict[str, Any]:
    """Each by itself: one that is imported only for type checkers must not hide the others."""
    function = inspect.unwrap(app if inspect.isroutine(app) else getattr(app, "func", app.__call__))
    hints = {one.name: one.annotation for one in parameters if one.annotation is not one.empty}
    for name, hint in hints.items():
        with suppress(Exception):
            holder = type("", (), {"__annotations__": {name: hint}})
            hints[name] = get_type_hints(holder, function.__globals__)[name]
    return hints


def _moved_to(thread_id: str, given: Any) -> Any:
    """A captured input names the customer's own conversation, which a test must stay out of."""
    if not isinstance(given, dict):
        return given
    moved = {key: _moved_to(thread_id, value) for key, value in given.items()}
    for key in (key for key in given if THREAD_KEY.fullmatch(str(key))):
        moved[key] = int(thread_id[:7], 16) if isinstance(given[key], int) else thread_id
    return moved


def _binds(signature: inspect.Signature, /, *args: Any, **keywords: Any) -> bool:
    try:
        signature.bind(*args, **keywords)
    except TypeError:
        return False
    return True
