"""Calling the application on one item: its earlier turns first, then the one under test."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future
from contextvars import copy_context
from copy import deepcopy
from threading import Thread
from typing import Any
from uuid import uuid4

from opik_gate.chat import RESUME_KEY, THREAD_KEY, answer_of, for_the_judge
from opik_gate.errors import Blocked
from opik_gate.opik_api import wire
from opik_gate.opik_api.sdk import jsonable_encoder

_NOT_INPUT = ("tags", "source_trace_id", "expected_output")
_BY_KEYWORD = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
# One for all trials, as in a server: a module's async client is tied to the first loop it meets.
_LOOP = asyncio.new_event_loop()
Thread(target=_LOOP.run_forever, daemon=True).start()


class Call:
    """The application with one item. Making it checks that the two fit."""

    def __init__(self, app: Any, item: wire.WholeItem, timeout: float) -> None:
        rest = {key: value for key, value in item.data.items() if key not in _NOT_INPUT}
        inputs = [*(turn["input"] for turn in item.history or ()), item.data.get("input", rest)]
        *self._earlier, self._last = (_Turn(app, given, item) for given in inputs)
        self._timeout = timeout

    def __call__(self) -> dict[str, Any]:
        """The `input` and `output` to judge, which hold no expected output and no tags."""
        thread_id, history = str(uuid4()), []  # no trial may see another's conversation
        for turn in self._earlier:
            answer = answer_of(self._answer(turn, thread_id))
            history.append({"input": turn.given, "output": answer})
        return for_the_judge(self._last.given, history, self._answer(self._last, thread_id))

    def _answer(self, turn: "_Turn", thread_id: str) -> Any:
        """On a thread that can be left behind: nothing else stops a function that hangs."""
        result: Future[Any] = Future()

        def work() -> None:
            try:
                result.set_result(_finished(turn.start(thread_id), self._timeout))
            except Exception as error:
                result.set_exception(error)
            except BaseException as error:
                result.set_exception(RuntimeError(f"The application raised {error!r}."))

        thread = Thread(target=copy_context().run, args=(work,), daemon=True)
        thread.start()
        thread.join(self._timeout)
        if not result.done():
            raise TimeoutError(f"No answer within app_timeout_seconds ({self._timeout:g}).")
        if (output := result.result()) is None:  # it would pass every negative assertion
            raise ValueError("The application returned None.")
        return jsonable_encoder.encode(output)


class _Turn:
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


def _finished(result: Any, timeout: float) -> Any:
    if inspect.isawaitable(result) or isinstance(result, AsyncIterator):
        awaited = asyncio.wait_for(_awaited(result), timeout + 1)
        result = asyncio.run_coroutine_threadsafe(awaited, _LOOP).result()
    return _joined(list(result)) if isinstance(result, Iterator) else result


async def _awaited(result: Any) -> Any:
    try:
        while inspect.isawaitable(result):
            result = await result
        if isinstance(result, AsyncIterator):
            return _joined([chunk async for chunk in result])
    except SystemExit as error:  # it would stop the loop that every trial shares
        raise RuntimeError(f"The application raised {error!r}.") from None
    return result


def _joined(chunks: list[Any]) -> Any:
    texts = [getattr(chunk, "content", chunk) for chunk in chunks]
    if all(isinstance(text, str) for text in texts):
        return "".join(texts) or None
    return chunks
