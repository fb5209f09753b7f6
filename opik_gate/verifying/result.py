"""What verify returns. The field names are the JSON contract."""

from datetime import date, datetime
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from opik_gate.decision.items import CallShown
from opik_gate.decision.runs import HeldRun, SkippedRun
from opik_gate.errors import as_blocked

Status = Literal["blocked", "hold", "insufficient_evidence", "needs_review", "ship"]
WaiverState = Literal["active", "expired", "refused_safety"]
WORST_FIRST: tuple[Status, ...] = (
    "blocked",
    "hold",
    "insufficient_evidence",
    "needs_review",
    "ship",
)


class PolicyUsed(Struct):
    source: Literal["file", "defaults"]
    path: str | None
    values: dict[str, Any]


class SuiteUsed(Struct):
    name: str
    id: str | None = None
    version: str | None = None


class RunSummary(Struct):
    experiment_id: str
    name: str
    url: str
    items: int
    pass_rate: float | None
    created_at: datetime
    commit: str | None = None


class Accepted(Struct):
    experiment_id: str
    at: datetime
    reason: str


class RunNamed(Struct):
    experiment_id: str
    name: str
    commit: str | None


class Criterion(Struct):
    name: str
    threshold: Any
    observed: Any
    passed: bool
    evaluated: bool = True
    note: str = ""
    # For people only; the JSON leaves these two out.
    required: str = ""
    found: str = ""


class ShownItem(Struct):
    """An item, with the trial that explains its outcome."""

    dataset_item_id: str
    input: Any
    assertion: str
    decided_by: Literal["code", "model"] | None  # None if it crashed, or has scores instead
    reason: str
    baseline_output: str | None  # the start of each; None for a crash
    candidate_output: str | None
    baseline_tool_calls: list[CallShown]
    candidate_tool_calls: list[CallShown]
    url: str
    trace_url: str
    safety: bool
    flaky: bool
    last_passed: RunNamed | None
    failing_since: RunNamed | None


class ShownOutcome(ShownItem):
    outcome: str


class Flaky(Struct):
    dataset_item_id: str
    baseline_runs: str  # passed trials over all trials, such as 2/3
    candidate_runs: str


class ShownReview(Struct):
    dataset_item_id: str | None
    why: str
    # For people only; the JSON leaves these out.
    input: Any = None
    url: str | None = None
    without_quote: str = ""  # `why`, without what it quotes from a trace or from the judge


class ChangedItem(Struct):
    dataset_item_id: str
    change: str  # data, assertions or removed


class WaiverUsed(Struct):
    dataset_item_id: str
    reason: str
    owner: str
    expires: date
    state: WaiverState


class Difference(Struct):
    kind: str  # policy, models, prompt or config
    name: str
    baseline: str | None
    candidate: str | None


class Counts(Struct):
    failing: int
    newly_failing: int  # they used to pass
    failing_safety: int


class Evidence(Struct):
    items: int
    fixes: int
    regressions: int
    sign_test_p: float


class Step(NamedTuple):
    words: str
    url: str | None = None


class Result(Struct, kw_only=True):
    status: Status
    policy: PolicyUsed | None = None
    suite: SuiteUsed | None = None
    baseline: RunSummary | None = None
    baseline_reason: str | None = None
    accepted: Accepted | None = None  # the acceptance that this verdict rests on
    candidate: RunSummary | None = None
    since: datetime | None = None
    counts: Counts | None = None
    differences: list[Difference] = []
    differences_since: RunNamed | None = None
    criteria: list[Criterion] = []
    passed_gate: bool = False
    regressions: list[ShownItem] = []
    fixes: list[ShownItem] = []
    must_pass_failures: list[ShownItem] = []
    still_failing: list[ShownItem] = []
    flaky: list[Flaky] | Literal["not_evaluated"] = "not_evaluated"
    review_items: list[ShownReview] = []
    judge_sample: list[ShownOutcome] = []
    new_items: list[ShownOutcome] = []
    changed_items: list[ChangedItem] = []
    waivers: list[WaiverUsed] = []
    skipped_runs: list[SkippedRun] = []
    runs_left_out: int = 0
    evidence: Evidence | None = None
    tools_not_run: list[str] = []
    notes: list[str] = []
    compare_url: str | None = None
    recorded: bool = False
    reason: str | None = None
    next_step: str
    ways_out: list[str] = []
    # For reports, recording and the nightly; the JSON leaves these out.
    without_quote: str | None = None  # `reason`, without what it quotes from a trace
    linked_step: Step | None = None  # `next_step`, if that ends in a link
    checkpoint: str = ""
    hold_of_main: HeldRun | None = None
    passing: frozenset[str] = frozenset()

    @property
    def failing_as_before(self) -> int:
        """The items that fail and gate nothing."""
        return len(self.still_failing) + sum(item.outcome == "failed" for item in self.new_items)

    @property
    def step(self) -> Step:
        return self.linked_step or Step(self.next_step)

    @property
    def failed(self) -> list[str]:
        return [row.name for row in self.criteria if not row.passed]


def blocked(
    error: BaseException, policy: PolicyUsed | None = None, suite: SuiteUsed | None = None
) -> Result:
    cause = as_blocked(error)
    return Result(
        status="blocked",
        policy=policy,
        suite=suite,
        reason=cause.with_quote,
        next_step=cause.next_step,
        without_quote=cause.reason,
    )
