"""The application in a process of its own, so it cannot choose our exit code or take signals.

The two talk in lines of JSON. This side imports little, so that both can import Opik at once.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from queue import Empty, Queue
from threading import Thread
from typing import Literal, Self

import msgspec
from msgspec import Struct

from opik_gate.errors import Blocked
from opik_gate.running.interface import Attempt, Setup, TimeLimit
from opik_gate.users_code import MARK, working_directory

_EXIT_SECONDS = 10
_GRACE_SECONDS = 30


class Order(Struct):
    """With neither, it is told to finish."""

    setup: Setup | None = None
    item_ids: Sequence[str] | None = None


class HostReply(Struct):
    kind: Literal["attempt", "done", "blocked"]
    attempt: Attempt | None = None
    environment: dict[str, str] = {}  # what importing it added
    files: set[str] = set()
    reason: str = ""
    next_step: str = ""
    quote: str = ""


class OwnProcess:
    def __enter__(self) -> Self:
        self._start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _start(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "opik_gate.running.host"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=working_directory(),
            env=os.environ | {MARK: "1"},
            start_new_session=True,
        )
        self._lines: Queue[bytes] = Queue(16)
        self._patience: float | None = None
        self._limit, self._loaded = TimeLimit(), False
        self._borrowed: set[str] = set()
        Thread(target=_read, args=(self._process, self._lines), daemon=True).start()
        self._watcher = Thread(target=_kill_what_outlives, args=(self._process,), daemon=True)
        self._watcher.start()

    def stop(self) -> None:
        self._process.kill()
        self._watcher.join()
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        while self._borrowed:  # the next suite's application has settings of its own
            os.environ.pop(self._borrowed.pop(), None)

    def load(self, setup: Setup) -> set[str]:
        if self._loaded:  # a retry, and a module cannot be imported twice
            self.stop()
            self._start()
        self._limit, self._loaded = setup.limit, True
        loaded = self._order(Order(setup), lambda _: None)
        # An application that loads a .env file may well hold the judge's key there too.
        self._borrowed = loaded.environment.keys() - os.environ.keys()
        os.environ.update({name: loaded.environment[name] for name in self._borrowed})
        calls = max(len(item.history or ()) + 1 for item in setup.items)
        calls += max(map(len, setup.own_checks.values()), default=0)
        self._patience = calls * setup.timeout + _GRACE_SECONDS
        return loaded.files

    def attempt(self, item_ids: Sequence[str], deliver: Callable[[Attempt], None]) -> None:
        self._order(Order(item_ids=item_ids), deliver)

    def finish(self) -> None:
        self._send(Order())
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)

    def _order(self, order: Order, deliver: Callable[[Attempt], None]) -> HostReply:
        self._send(order)
        while (reply := self._next_reply()).attempt:
            deliver(reply.attempt)
        if reply.kind == "blocked":
            raise Blocked(reply.reason, reply.next_step, reply.quote)
        return reply

    def _send(self, order: Order) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # the next read says how it ended
            self._process.stdin.write(msgspec.json.encode(order) + b"\n")
            self._process.stdin.flush()

    def _next_reply(self) -> HostReply:
        waits = [one for one in (self._patience, self._limit.left) if one is not None]
        line = None
        with suppress(Empty):
            line = self._lines.get(timeout=min(waits, default=None))
        if self._limit.left == 0:
            raise self._limit.exceeded()
        if line is None:
            raise Blocked(
                "The application's process froze, and app_timeout_seconds could not stop it.",
                "Find the item that does it, with --only.",
            )
        if line.endswith(b"\n"):
            return msgspec.json.decode(line, type=HostReply)
        code = self._process.wait()
        how = f"exited with the code {code}" if code >= 0 else f"was killed by signal {-code}"
        raise Blocked(
            f"The application's process {how} before the run was over.",
            "See what it printed. It must not end its own process, as os._exit does.",
        )


def each_in_its_own_process[T, R](
    work: Callable[[T, OwnProcess], R], things: Sequence[T]
) -> list[R]:
    """In turn, since applications share rate limits and files. The next process starts early."""
    with ExitStack() as stack:
        results, upcoming = [], stack.enter_context(OwnProcess())
        for number, thing in enumerate(things, 1):
            process = upcoming
            if number < len(things):
                upcoming = stack.enter_context(OwnProcess())
            results.append(work(thing, process))
            process.stop()
        return results


def _read(process: subprocess.Popen[bytes], lines: Queue[bytes]) -> None:
    assert process.stdout
    with process.stdout:
        for line in process.stdout:
            lines.put(line)
    lines.put(b"")


def _kill_what_outlives(process: subprocess.Popen[bytes]) -> None:
    """A process that it forked would keep the pipe open."""
    process.wait()
    kill_with_its_children(process.pid)


def kill_with_its_children(pid: int) -> None:
    with suppress(OSError):
        if sys.platform == "win32":
            os.kill(pid, signal.SIGTERM)
        else:
            os.killpg(pid, signal.SIGKILL)
