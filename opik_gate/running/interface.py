"""What the gate asks of the application, whether that is in this process or in its own."""

import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from msgspec import Raw, Struct, field

from opik_gate.errors import Blocked
from opik_gate.judging.answer import Answer, Ruling
from opik_gate.opik_api import wire
from opik_gate.running.tools.rules import Rules


class TimeLimit(Struct, frozen=True):
    minutes: float | None = None
    began: float = field(default_factory=time.monotonic)

    @property
    def left(self) -> float | None:
        """In seconds."""
        return self.minutes and max(0, self.began + 60 * self.minutes - time.monotonic())

    def exceeded(self) -> Blocked:
        return Blocked(
            f"The run was stopped after {self.minutes:g} minutes.",
            "Find what hangs, with `opik-gate run`, or raise run_timeout_minutes.",
        )


class Setup(Struct, frozen=True, kw_only=True):
    app: Any  # as `load_app` takes it
    items: list[wire.WholeItem]
    own_checks: dict[str, dict[str, str]]  # by item: each one's name and `module:function`
    tools: Rules = Rules()
    answer_parts: list[str] = []
    withhold: list[str] = []
    project: str
    workers: int
    timeout: float  # of one call
    limit: TimeLimit = field(default_factory=TimeLimit)  # of the whole run


class Attempt(Struct, frozen=True, kw_only=True):
    """A trial before it is judged."""

    item_id: str
    trace: dict[str, Any]
    spans: list[Raw]
    given: Any
    answer: Answer | None  # None: it crashed
    own_checks: dict[str, Ruling] = {}
    replayed: list[str] = []  # the tools that were called and did not run


class Application(Protocol):
    def load(self, setup: Setup) -> set[str]:
        """Import it, and block unless it fits every item. Returns the files of all its modules."""

    def attempt(self, item_ids: Sequence[str], deliver: Callable[[Attempt], None]) -> None:
        """Each is delivered as it ends, on any thread. To wait in `deliver` slows the calls."""

    def finish(self) -> None:
        """Let it send whatever it has logged by other ways than ours."""
