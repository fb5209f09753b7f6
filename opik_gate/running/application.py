"""Finding the user's application, and calling it on one item."""

import asyncio
import inspect
import pkgutil
import re
import sys
from collections.abc import AsyncIterator, Iterator, Mapping
from concurrent.futures import Future
from contextvars import copy_context
from copy import deepcopy
from pathlib import Path
from threading import Thread
from typing import Any
from uuid import uuid4

from opik_gate.errors import Blocked
from opik_gate.opik_api import wire
from opik_gate.secrets import redact

_NOT_INPUT = ("tags", "source_trace_id", "expected_output")
_ANY_ENTRYPOINT = "*"
_BY_KEYWORD = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)

# One for all trials, as in a server: a module's async client is tied to the first loop it meets.
_LOOP = asyncio.new_event_loop()
Thread(target=_LOOP.run_forever, daemon=True).start()


class Call:
    """The application with one item's input. Making it checks that the two fit."""

    def __init__(self, app: Any, item: wire.ItemToRun, timeout: float) -> None:
        rest = {key: value for key, value in item.data.items() if key not in _NOT_INPUT}
        self.input, self._timeout = item.data.get("input", rest), timeout
        self._app = _chosen(app, item)
        self._keywords = None if hasattr(self._app, "invoke") else self._fit(item.id)

    def __call__(self) -> Any:
        """On a thread that can be left behind: nothing else stops a function that hangs."""
        result: Future[Any] = Future()

        def work() -> None:
            try:
                result.set_result(_finished(self._start(), self._timeout))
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
        return output

    def _start(self) -> Any:
        given = deepcopy(self.input)  # the trace holds the original, to show what was tested
        if self._keywords is not None:
            return self._app(**{key: given[key] for key in self._keywords})
        if not hasattr(self._app, "invoke"):
            return self._app(given)
        if "config" not in inspect.signature(self._app.invoke).parameters:
            return self._app.invoke(given)
        # A graph that keeps state needs a thread, and no trial may see another's.
        return self._app.invoke(given, config={"configurable": {"thread_id": str(uuid4())}})

    def _fit(self, item_id: str) -> list[str] | None:
        """The input's keys to pass by keyword, or None to pass it whole."""
        signature = inspect.signature(self._app)
        parameters = list(signature.parameters.values())
        if isinstance(self.input, dict):
            names = [one.name for one in parameters if one.kind in _BY_KEYWORD]
            takes_any = any(one.kind is one.VAR_KEYWORD for one in parameters)
            keywords = [key for key in self.input if takes_any or key in names]
            if (keywords or not self.input) and _binds(signature, **dict.fromkeys(keywords)):
                return keywords
        wants_text = bool(parameters) and parameters[0].annotation in (str, "str")
        if _binds(signature, None) and not (wants_text and isinstance(self.input, dict)):
            return None
        given = f"the keys {', '.join(self.input)}" if isinstance(self.input, dict) else "one value"
        name = getattr(self._app, "__name__", "the application")
        raise Blocked(
            f"The input of item {item_id} has {given}, which does not fit "
            f"{name}({', '.join(signature.parameters)}).",
            "Name the function's parameters after the input's keys, or edit that item.",
        )


def load_app(app: Any) -> Any:
    """From `module:function`, a map of entrypoints to those, or the application itself."""
    if not app:
        raise Blocked(
            "No application is named.", "Give --app MODULE:FUNCTION, or set `app` in the policy."
        )
    if isinstance(app, Mapping):
        return {entrypoint: load_app(one) for entrypoint, one in app.items()}
    loaded = _imported(app.strip()) if isinstance(app, str) else app
    if inspect.isclass(loaded) or not (callable(loaded) or hasattr(loaded, "invoke")):
        raise Blocked(
            f"'{app}' is neither a function nor an object with `invoke`.",
            "Name the function that answers one input.",
        )
    return loaded


def _imported(name: str) -> Any:
    step = "Name it as MODULE:FUNCTION, such as my_app.bot:answer, from the folder that holds it."
    if not re.fullmatch(r"[\w.]+:[\w.]+", name) or ".py:" in name:
        raise Blocked(f"'{name}' is not MODULE:FUNCTION.", step)
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, here)
    try:
        return pkgutil.resolve_name(name)
    except (Exception, SystemExit) as error:
        cause = redact(f"{type(error).__name__}: {error}")
        if not isinstance(error, ModuleNotFoundError | AttributeError):
            step = f'See where it fails with `python -c "import {name.partition(":")[0]}"`.'
        raise Blocked(f"The application {name} cannot be imported: {cause}.", step) from None


def _chosen(app: Any, item: wire.ItemToRun) -> Any:
    if not isinstance(app, Mapping):
        return app
    # People type notes after it, and a span's name can hold spaces.
    named = (item.description or "").partition("Entrypoint:")[2].strip()
    fitting = [key for key in app if re.match(rf"{re.escape(key)}(?![\w.-]*\w)", named)]
    if (key := max(fitting, key=len, default=_ANY_ENTRYPOINT)) in app:
        return app[key]
    which = f"the entrypoint '{named.splitlines()[0][:80]}'" if named else "no entrypoint"
    raise Blocked(
        f"Item {item.id} has {which}, and the policy's `app` has no function for it.",
        'Add it to `app`, or add "*" there for every other item.',
    )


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
