"""Answering a tool's call in a trial. Outside a run, a rewritten tool does what it always did."""

import builtins
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from copy import deepcopy
from datetime import UTC, datetime
from functools import partial
from itertools import starmap
from threading import Thread
from types import FrameType
from typing import Any, NoReturn, Self
from unittest.mock import patch

from opik_gate.errors import Blocked
from opik_gate.judging.answer import ToolCall, ToolError, tool_key
from opik_gate.judging.data import as_data, is_unknown
from opik_gate.judging.rules import fits
from opik_gate.running.tools.rules import Rules, how_to_name
from opik_gate.running.typed import as_annotated

WITH_ARTIFACT = "content_and_artifact"  # a LangChain tool that returns a pair


class Stopped(BaseException):
    """Not an Exception, which frameworks hand to the model and go on."""


class Toolbox:
    """The tools of one run."""

    active: "Toolbox | None" = None

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.intercepted: set[str] = set()  # their keys
        self.trials: set[TrialsTools] = set()  # those being made
        self.fault: Blocked | None = None

    @contextmanager
    def in_use(self) -> Iterator[None]:
        usual_submit, usual_start = ThreadPoolExecutor.submit, Thread.start

        # Agents call tools side by side in pools, whose threads would not know their trial.
        def submit(pool: ThreadPoolExecutor, work: Any, /, *args: Any, **keywords: Any) -> Any:
            job = partial(_within, _TRIAL, _TRIAL.get(), partial(work, *args, **keywords))
            return _within(_TRIAL, None, partial(usual_submit, pool, job))

        # A thread that a trial starts may serve later ones too, or outlive the run.
        def start(thread: Thread) -> None:
            if _TRIAL.get() or _STARTED_IN.get():
                thread.run = partial(_within, _STARTED_IN, self, thread.run)  # type: ignore[method-assign]
            usual_start(thread)

        Toolbox.active = self
        with (
            patch.object(ThreadPoolExecutor, "submit", submit),
            patch.object(Thread, "start", start),
        ):
            try:
                yield
            finally:
                Toolbox.active = None

    @contextmanager
    def trial(self) -> Iterator["TrialsTools"]:
        """It stays the context's trial, so that a call that was left behind runs no tool either."""
        _TRIAL.set(trial := TrialsTools(self))
        self.trials.add(trial)
        try:
            yield trial
        finally:
            self.trials.discard(trial)

    def notice(self, name: str) -> None:
        """A trace shows this tool. If that is before it runs, raising keeps it from running."""
        if not self.rules.covers(name):
            reason = (
                f"The application reached for the tool {name}, which has no line in the policy."
            )
            step = how_to_name([name], bool(self.rules.by_key))
            self.stop(Blocked(f"{reason} It may have run, so the run was stopped.", step))
        if self.fault:
            raise Stopped

    def stop(self, fault: Blocked) -> NoReturn:
        self.fault = self.fault or fault
        raise Stopped


class TrialsTools:
    def __init__(self, box: Toolbox) -> None:
        self.box = box
        self.calls: list[Intercepted] = []
        self.strays: set[str] = set()  # called meanwhile, on a thread that knew no trial
        self._recorded: list[list[ToolCall]] = []
        self._used: set[int] = set()

    def begin_turn(self, recorded: list[list[ToolCall]]) -> None:
        """`recorded` has each turn's calls, this one's first."""
        self._recorded, self._used, self.calls = recorded, set(), []

    def recorded(self, call: "Intercepted") -> ToolCall | None:
        """Of several such calls, each in its turn: a job that was polled ends at last."""
        for turn in self._recorded:
            if same := [one for one in turn if call.repeats(one)]:
                self._used.add(
                    id(found := next((c for c in same if id(c) not in self._used), same[-1]))
                )
                return found
        return None


_TRIAL: ContextVar[TrialsTools | None] = ContextVar("trial", default=None)
_STARTED_IN: ContextVar[Toolbox | None] = ContextVar("started in", default=None)
_BY_FRAME: dict[FrameType, "Intercepted"] = {}


class Intercepted:
    """One call. It is found by its frame, so that the tool's `locals()` stay its own."""

    def __init__(
        self, name: str, given: dict[str, Any], defaults: dict[str, Any], returns: str | None
    ) -> None:
        self.name, self._given, self._defaults, self._returns = name, given, defaults, returns
        self.replayed, self.start, self.end = False, datetime.now(UTC), datetime.now(UTC)
        self.arguments: dict[str, Any] = {}
        self.result: Any = None
        self.error: ToolError | None = None

    def __enter__(self) -> Self:
        self._frame = sys._getframe(1)
        trial = _TRIAL.get()
        if (
            box := trial.box if trial else Toolbox.active or _STARTED_IN.get()
        ) and not self._is_inner():
            self._decide(box, trial)
        _BY_FRAME[self._frame] = self
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        del _BY_FRAME[self._frame], self._frame
        self.end = datetime.now(UTC)
        if isinstance(error, Exception):
            self.error = ToolError(type(error).__name__, str(error))

    def repeats(self, recorded: ToolCall) -> bool:
        given, then = self.arguments, recorded.arguments
        if tool_key(recorded.name) != tool_key(self.name):
            return False
        if len(given) == 1 and then and given.keys().isdisjoint(then):
            [only] = given.values()  # frameworks flatten a lone model, and call a lone text `input`
            return fits(only, then) or fits({"input": only}, then)

        def same(name: str, value: Any) -> bool:
            before = then[name] if name in then else self._defaults.get(name, value)
            # A model or a dataclass has filled in its defaults, which the trace may lack.
            plain = isinstance(self._given.get(name), dict)
            return fits(value, before) and (not plain or fits(before, value))

        return all(starmap(same, given.items()))

    def answer(self) -> Any:
        names = self._frame.f_globals
        if self.error:
            raise _exception(self.error, names)
        if self._returns == WITH_ARTIFACT:
            result = deepcopy(self.result)
            paired = isinstance(result, dict) and result.keys() == {"content", "artifact"}
            return (result["content"], result["artifact"]) if paired else (result, None)
        with suppress(Exception):  # a result that does not fit its annotation goes as it is
            annotation = eval(self._returns or "None", names)
            annotation = eval(annotation, names) if isinstance(annotation, str) else annotation
            return as_annotated(deepcopy(self.result), annotation, as_text_too=True)
        return deepcopy(self.result)

    def _is_inner(self) -> bool:
        """A tool that runs may pass the call on to a function of the same name."""
        frame: FrameType | None = self._frame
        while frame and (frame := frame.f_back):
            if (outer := _BY_FRAME.get(frame)) and outer.name == self.name:
                return True
        return False

    def _decide(self, box: Toolbox, trial: TrialsTools | None) -> None:
        box.notice(self.name)
        if not (rule := box.rules.by_key.get(tool_key(self.name))):
            return
        given = as_data(self._given).items()
        self.arguments = {name: value for name, value in given if not is_unknown(value)}
        being_made = list(box.trials)
        trial = trial or (being_made[0] if len(being_made) == 1 else None)
        if trial:
            trial.calls.append(self)
        elif being_made and rule.mode != "live":
            reason = f"The tool {self.name} was called on a thread that belongs to no trial."
            box.stop(Blocked(reason, "Set `app_workers: 1`, so that there is one at a time."))
        for one in being_made if not trial else ():
            one.strays.add(self.name)
        if recorded := trial and rule.mode != "live" and trial.recorded(self):
            self.replayed, self.result, self.error = True, recorded.result, recorded.error
            if recorded.result is None and rule.mode == "never":  # only the request was traced
                self.result = rule.returns
        elif rule.mode == "never":
            self.replayed, self.result = True, rule.returns


def is_replayed() -> bool:
    return _BY_FRAME[sys._getframe(1)].replayed


def answer() -> Any:
    return _BY_FRAME[sys._getframe(1)].answer()


def chunks() -> list[Any]:
    result = _BY_FRAME[sys._getframe(1)].answer()
    return result if isinstance(result, list) else [result]


def returned(value: Any) -> Any:
    if _TRIAL.get() or Toolbox.active:
        [_BY_FRAME[sys._getframe(1)].result] = as_data([value])
    return value


def _within(variable: ContextVar[Any], value: Any, work: Callable[[], Any]) -> Any:
    token = variable.set(value)
    try:
        return work()
    finally:
        variable.reset(token)


def _exception(error: ToolError, names: dict[str, Any]) -> Exception:
    """Of the recorded class, so that the application's own `except` catches it."""
    kinds = [names.get(error.type), getattr(builtins, error.type, None), Exception]
    for kind in kinds:  # it grows by each class's subclasses
        if isinstance(kind, type) and issubclass(kind, Exception):
            if kind.__name__ == error.type:
                with suppress(Exception):
                    return kind(error.message)
                return kind.__new__(kind, error.message)
            kinds += kind.__subclasses__()
    return type(error.type, (Exception,), {})(error.message)  # type: ignore[no-any-return]
