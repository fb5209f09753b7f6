"""One capture: its cases, and the suite that they go into."""

from collections.abc import Callable
from typing import Any, Literal

from msgspec import Raw, Struct
from msgspec.structs import replace

from opik_gate.capturing.request import CaptureRequest
from opik_gate.capturing.result import Proof
from opik_gate.decision.runs import Suite
from opik_gate.errors import Blocked, as_blocked
from opik_gate.judging.model import Model
from opik_gate.opik_api import wire
from opik_gate.opik_api.client import Opik
from opik_gate.opik_api.concurrency import in_parallel
from opik_gate.policy.load import LoadedPolicy


class Test(Struct, frozen=True):
    """A case's input and assertions, before they are stored."""

    input: Raw
    assertions: list[str]
    origin: Literal["given", "drafted"]
    failure: str = ""
    input_drafted: bool = False
    proof: Proof = "not_checked"
    proof_note: str = ""


class Case(Struct, frozen=True, kw_only=True):
    """One failure. Each step fills in more of it."""

    named: str = ""  # the id, link or description that it was asked for by
    description: str = ""
    trace: wire.Trace | None = None
    thread: wire.Thread | None = None  # if it was asked for, since it has feedback of its own
    turns: list[wire.Trace] | None = None  # of its thread, if those have been read
    existing: wire.WholeItem | None = None
    input: Raw | None = None  # the JSON as Opik sent it, so that nothing is rounded or reordered
    history: list[dict[str, Any]] | None = None
    entrypoint: str | None = None
    messages: list[Any] = []  # of this turn, where the trace logged a prompt that holds them
    spans: list[wire.WholeSpan] = []
    test: Test | None = None
    notes: list[str] = []
    # Set by the step that finds there is nothing more to do for it.
    ended: Literal["exists", "skipped"] | Blocked | None = None

    @property
    def trace_id(self) -> str | None:
        return self.trace.id if self.trace else None

    def is_guard(self, request: CaptureRequest) -> bool:
        """Its trace is a good one. An item stays the kind that it was captured as."""
        found = self.existing.data.get(wire.ON_SOURCE_TRACE) if self.existing else None
        return request.guard or found == "passes"

    def noting(self, note: str) -> "Case":
        return replace(self, notes=[*self.notes, note])


class Batch(Struct, frozen=True, kw_only=True):
    opik: Opik
    request: CaptureRequest
    policy: LoadedPolicy
    project: wire.Named  # the suite's; its id is empty if it does not exist yet
    suite_name: str
    suite: Suite | None
    cases: list[Case]
    notes: list[str] = []

    @property
    def model(self) -> Model:
        return Model(self.request.model or self.policy.rules.judge_model or "")

    @property
    def open_cases(self) -> list[Case]:
        return [case for case in self.cases if not case.ended]


def for_each(
    request: CaptureRequest, cases: list[Case], work: Callable[[Case], Case], threads: int = 4
) -> list[Case]:
    """Side by side. Among many, a case that fails ends alone."""

    def attempt(case: Case) -> Case:
        try:
            return case if case.ended else work(case)
        except Exception as error:
            if not request.many:
                raise
            return replace(case, ended=as_blocked(error))

    return in_parallel(attempt, cases, threads) if threads > 1 else list(map(attempt, cases))
