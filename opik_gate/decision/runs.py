"""Suites, runs, items and trials, and what it means for each to pass."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

VERDICT_KEY = "verdict"
ACCEPTANCE_KEY = "baseline_accepted"
BASELINE_TAG = "baseline"
_COMMIT_KEYS = ("git_sha", "git_commit", "commit")

TrialOutcome = Literal["passed", "failed", "crashed", "unjudged"]
ItemOutcome = Literal["passed", "failed", "undecided", "unscored"]


class Suite(Struct, frozen=True):
    id: str
    name: str
    project_id: str | None = None
    tags: frozenset[str] = frozenset()


class Run(Struct, frozen=True):
    id: str
    name: str
    suite_id: str
    created_at: datetime
    version: str | None = None
    project_id: str | None = None
    config: dict[str, Any] = {}
    tags: frozenset[str] = frozenset()
    prompt_versions: frozenset[str] = frozenset()
    status: str = "completed"
    regular: bool = True
    accepted_at: datetime | None = None
    trace_count: int = 0

    @property
    def label(self) -> str:
        return f"{self.name} ({self.id})"

    @property
    def order(self) -> tuple[datetime, str]:
        return self.created_at, self.id

    @property
    def shipped(self) -> bool:
        verdict = self.config.get(VERDICT_KEY)
        return isinstance(verdict, dict) and verdict.get("status") == "ship"

    @property
    def names_commit(self) -> bool:
        return any(self.config.get(key) for key in _COMMIT_KEYS)

    def same_code(self, other: "Run") -> bool:
        return self.names_commit and self._code() == other._code()

    def _code(self) -> object:
        config = {k: v for k, v in self.config.items() if k not in (VERDICT_KEY, ACCEPTANCE_KEY)}
        return config, self.prompt_versions


class Trial(Struct, frozen=True, gc=False):
    trace_id: str
    outcome: TrialOutcome
    assertion: str = ""  # the first that failed, else the first that was judged
    reason: str = ""
    output: int | None = None  # a digest: outputs can be huge, and only equality matters
    latency_ms: float | None = None
    cost: float | None = None
    scores: tuple[tuple[str, float], ...] = ()

    @property
    def failed(self) -> bool:
        return self.outcome in ("failed", "crashed")


class Item(Struct, frozen=True, gc=False):
    id: str
    outcome: ItemOutcome
    trials: tuple[Trial, ...]
    assertions: frozenset[str]
    runs_per_item: int = 1
    pass_threshold: int = 1
    input: Any = None  # a long one is kept only when some trial did not pass
    tags: frozenset[str] = frozenset()
    subgroup: str | None = None
    stored_data: int | None = None  # digests of the data in the suite and of what the run was given
    received_data: int | None = None

    @property
    def decided(self) -> bool:
        return self.outcome in ("passed", "failed")

    @property
    def passed_trials(self) -> int:
        return sum(trial.outcome == "passed" for trial in self.trials)

    @property
    def crashed(self) -> bool:
        return any(trial.outcome == "crashed" for trial in self.trials)

    @property
    def mixed(self) -> bool:
        outcomes = {trial.outcome for trial in self.trials}
        return "passed" in outcomes and ("failed" in outcomes or "crashed" in outcomes)

    @property
    def telling_trial(self) -> Trial:
        """The trial that best explains the item's outcome."""
        agreeing = (t for t in self.trials if t.failed == (self.outcome == "failed"))
        return min(agreeing, key=lambda t: t.outcome == "unjudged", default=self.trials[0])


class Reading(Struct, frozen=True):
    """Everything one run did."""

    run: Run
    items: dict[str, Item]
    not_run: frozenset[str] = frozenset()  # items of its suite version with no trial at all
    made_by_server: bool = False

    @property
    def trials(self) -> list[Trial]:
        return [trial for item in self.items.values() for trial in item.trials]

    @property
    def short_of_trials(self) -> set[str]:
        return {i.id for i in self.items.values() if len(i.trials) < i.runs_per_item}

    @property
    def finished(self) -> bool:
        unfinished = self.run.status == "running" or self.not_run or self.short_of_trials
        return bool(self.items) and not unfinished

    @property
    def crashed(self) -> bool:
        return any(item.crashed for item in self.items.values())

    @property
    def judge_failed(self) -> bool:
        if any(trial.assertion for item in self.items.values() for trial in item.trials):
            return False
        scored = (item for item in self.items.values() if item.assertions)
        return self.finished and any(t.output is not None for i in scored for t in i.trials)

    def may_be_lagging(self, expect_costs: bool) -> bool:
        """Whether it lacks something that a newer snapshot of the run could bring."""
        return not self.finished or any(
            trial.latency_ms is None
            or (trial.outcome == "unjudged" and bool(item.assertions))
            or (expect_costs and trial.cost is None and trial.outcome != "crashed")
            for item in self.items.values()
            for trial in item.trials
        )


class Figures(Struct, frozen=True):
    """Latency and cost per trial. None stands for a zero or missing figure."""

    measure: Literal["app", "trace"]
    latencies: list[float | None]  # of the trials that did not crash
    costs: list[float | None]
    models: frozenset[str] = frozenset()
    unpriced_models: frozenset[str] = frozenset()


def trace_figures(reading: Reading) -> Figures:
    trials = reading.trials
    latencies = [trial.latency_ms for trial in trials if trial.outcome != "crashed"]
    return Figures("trace", latencies, [trial.cost for trial in trials])


def trial_outcome(
    assertions: frozenset[str], passed: set[str], any_failed: bool, traced_without_output: bool
) -> TrialOutcome:
    if any_failed:
        return "failed"
    if not passed:
        return "crashed" if traced_without_output else "unjudged"
    return "passed" if assertions <= passed else "unjudged"


def item_outcome(trials: Sequence[Trial], pass_threshold: int, scored: bool) -> ItemOutcome:
    if not scored:
        return "unscored"
    outcomes = [trial.outcome for trial in trials]
    passed = outcomes.count("passed")
    if passed >= pass_threshold:
        return "passed"
    return "failed" if passed + outcomes.count("unjudged") < pass_threshold else "undecided"
