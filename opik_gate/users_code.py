"""Importing the user's code, and calling it as a server would: on threads that last."""

import asyncio
import inspect
import os
import pkgutil
import re
import signal
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from opik_gate.errors import Blocked
from opik_gate.text.secrets import redact

MARK = "OPIK_GATE_RUN"  # set to 1 in its environment
_STUCK_SECONDS = 0.2


def working_directory() -> Path:
    # A worker starts each run in an empty directory; prefect.yaml passes on where it was deployed.
    return Path(os.environ.get("OPIK_GATE_DIR", "")).absolute()


@contextmanager
def marked() -> Iterator[None]:
    before, os.environ[MARK] = os.environ.get(MARK), "1"
    try:
        yield
    finally:
        os.environ.pop(MARK, None)
        os.environ.update({} if before is None else {MARK: before})


def imported(name: str, what: str) -> Any:
    step = "Name it as MODULE:FUNCTION, such as my_app.bot:answer, from the folder that holds it."
    if not re.fullmatch(r"[\w.]+:[\w.]+", name) or ".py:" in name:
        raise Blocked(f"'{name}' is not MODULE:FUNCTION.", step)
    if (here := str(working_directory())) not in sys.path:
        sys.path.insert(0, here)
    try:
        return pkgutil.resolve_name(name)
    except (Exception, SystemExit) as error:
        cause = redact(f"{type(error).__name__}: {error}")
        if isinstance(error, ModuleNotFoundError | AttributeError):
            raise Blocked(f"{what} {name} cannot be imported: {cause}.", step) from None
        step = f'See where it fails with `python -c "import {name.partition(":")[0]}"`.'
        raise Blocked(f"{what} {name} cannot be imported.", step, quote=cause) from None


class Worker:
    """A thread and its event loop. One that hangs is left behind, and another takes its place."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._closed: Future[Any] = Future()
        self._jobs: SimpleQueue[Callable[[], None] | None] | None = None

    def call(self, work: Callable[[], Any]) -> Any:
        """Its result, awaited if need be. Whatever goes wrong is raised as an Exception."""
        result: Future[Any] = Future()

        def job() -> None:
            try:
                result.set_result(self._finished(work))
            except Exception as error:
                result.set_exception(error)
            except BaseException as error:
                result.set_exception(_as_exception(error))

        if not self._closed.done():
            self._thread().put(partial(copy_context().run, job))
            wait([result, self._closed], self._timeout, FIRST_COMPLETED)
        if not result.done():
            self._leave_thread()
            _SHARED.leave_if_stuck()
            raise self._timed_out()
        return result.result()

    def wait_for(self, awaitable: Awaitable[Any]) -> Any:
        """On one loop for all workers: a module's async client is tied to the first it meets."""
        return _SHARED.start(self._in_time(awaitable)).result()

    def close(self) -> None:
        if not self._closed.done():
            self._closed.set_result(None)
        self._leave_thread()

    def _finished(self, work: Callable[[], Any]) -> Any:
        self._ready_loop()
        result = work()
        while inspect.isawaitable(result):
            result = self.wait_for(result)
        return result

    def _ready_loop(self) -> None:
        """A framework's `run_sync` drives this thread's loop, with one async client for all
        threads. So what an installed package starts on it really runs on the shared one."""

        async def passed_on(work: Any) -> Any:
            return await asyncio.wrap_future(_SHARED.start(self._in_time(work)))

        def task(loop: Any, work: Any, **options: Any) -> asyncio.Task[Any]:
            of_a_package = inspect.iscoroutine(work) and "-packages" in work.cr_code.co_filename
            return asyncio.Task(passed_on(work) if of_a_package else work, loop=loop, **options)

        _own_loop().set_task_factory(task)

    async def _in_time(self, awaitable: Awaitable[Any]) -> Any:
        try:
            async with asyncio.timeout(self._timeout + 1):
                return await awaitable
        except SystemExit as error:  # it would stop the loop
            raise _as_exception(error) from None

    def _timed_out(self) -> TimeoutError:
        return TimeoutError(f"No answer within app_timeout_seconds ({self._timeout:g}).")

    def _thread(self) -> SimpleQueue[Callable[[], None] | None]:
        if not (jobs := self._jobs):
            jobs = self._jobs = SimpleQueue()
            threading.Thread(target=_serve, args=(jobs,), daemon=True).start()
        return jobs

    def _leave_thread(self) -> None:
        jobs, self._jobs = self._jobs, None
        if jobs:
            jobs.put(None)


class MainThread(Worker):
    """The thread that imported the user's code. It cannot be left behind, so an alarm stops it."""

    class _Alarm(BaseException):
        """Not an Exception, which the application might swallow."""

    @staticmethod
    def is_free() -> bool:
        with suppress(RuntimeError):
            return not asyncio.get_running_loop()  # as in a notebook
        return threading.current_thread() is threading.main_thread() and sys.platform != "win32"

    def call(self, work: Callable[[], Any]) -> Any:
        def ring(*_: object) -> None:
            raise self._Alarm

        usual = signal.signal(signal.SIGALRM, ring)
        try:
            signal.setitimer(signal.ITIMER_REAL, self._timeout, 1)
            return copy_context().run(self._finished, work)
        except self._Alarm:
            raise self._timed_out() from None
        except (Exception, KeyboardInterrupt):
            raise
        except BaseException as error:
            raise _as_exception(error) from None
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, usual)

    def wait_for(self, awaitable: Awaitable[Any]) -> Any:
        task = _own_loop().create_task(self._in_time(awaitable))
        try:
            return task.get_loop().run_until_complete(task)
        finally:
            task.cancel()

    def _ready_loop(self) -> None:
        _own_loop()


def _serve(jobs: SimpleQueue[Callable[[], None] | None]) -> None:
    for job in iter(jobs.get, None):
        job()
    _own_loop().close()


def _own_loop() -> asyncio.AbstractEventLoop:
    """What `asyncio.get_event_loop()` gives here. `asyncio.run` takes it away each time."""
    with suppress(RuntimeError):
        if not (loop := asyncio.get_event_loop()).is_closed():
            return loop
    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    return loop


class _SharedLoop:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None

    def start(self, work: Coroutine[Any, Any, Any]) -> Future[Any]:
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=self._loop.run_forever, daemon=True).start()
            return asyncio.run_coroutine_threadsafe(work, self._loop)

    def leave_if_stuck(self) -> None:
        """One blocking call in an async function would otherwise fail every later trial."""
        with self._lock:
            if self._loop:
                self._loop.call_soon_threadsafe((answered := threading.Event()).set)
                self._loop = self._loop if answered.wait(_STUCK_SECONDS) else None


_SHARED = _SharedLoop()


def _as_exception(error: BaseException) -> RuntimeError:
    return RuntimeError(f"The application raised {error!r}.")
