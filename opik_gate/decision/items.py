"""Items and trials, and what it means for each to pass."""

from collections.abc import Sequence
from typing import Any, Literal
from zlib import crc32

from msgspec import Struct
from msgspec.structs import astuple

from opik_gate.decision.runs import Run

PASSES_TO_CONFIRM = 2  # of an item that `run` repeats

TrialOutcome = Literal["passed", "failed", "crashed", "unjudged"]
ItemOutcome = Literal["passed", "failed", "undecided", "unscored"]


class CallShown(Struct, frozen=True, gc=False):
    """A tool call, with the start of each part as text."""

    name: str
    arguments: str
    result: str


class Trial(Struct, frozen=True, gc=False):
    trace_id: str
    outcome: TrialOutcome
    assertion: str = ""  # the first that failed, else the first that was judged
    reason: str = ""
    output: int | None = None  # a digest: outputs can be huge, and only equality matters
    latency_ms: float | None = None
    cost: float | None = None
    traced: bool = True  # False if Opik has no trace of it
    repeat: bool = False  # `run` added it to confirm the item's outcome
    failed_assertions: tuple[str, ...] = ()
    output_text: str | None = None  # its start, kept for an item's first trial of each outcome
    tool_calls: tuple[CallShown, ...] = ()  # kept with that
    replayed: tuple[str, ...] = ()  # the tools that it called and that did not run
    checks: tuple[str, ...] = ()  # the assertions that code decided, and no model

    @property
    def failed(self) -> bool:
        return self.outcome in ("failed", "crashed")


class Fingerprint(Struct, frozen=True, array_like=True, gc=False):
    """Digests of what makes an item one test, each None if unknown."""

    stored_data: int | None = None
    received_data: int | None = None  # what the run was given
    assertions: int | None = None

    def edit_since(self, earlier: "Fingerprint") -> str:
        """A trial count, threshold or tag is no edit."""
        if self != earlier:
            changes = ("data", "data", "assertions")
            for change, *both in zip(changes, astuple(self), astuple(earlier), strict=True):
                if None not in both and both[0] != both[1]:
                    return change
        return ""


class Item(Struct, frozen=True, gc=False):
    id: str
    outcome: ItemOutcome
    trials: tuple[Trial, ...]  # in the order they started
    assertions: frozenset[str]
    runs_per_item: int = 1
    input: Any = None  # a long one is kept only when some trial did not pass
    tags: frozenset[str] = frozenset()
    subgroup: str | None = None
    test: Fingerprint = Fingerprint()
    source_trace_id: str | None = None
    on_source_trace: str | None = None  # whether that trace `fails` or `passes` it, if proven
    has_code_metric: bool = False  # a kind of evaluator that Opik stores and nothing runs

    @property
    def decided_by_code(self) -> bool:
        return bool(self.assertions) and self.assertions.issubset(self.trials[0].checks)

    @property
    def passed(self) -> bool:
        return self.outcome == "passed"

    @property
    def decided(self) -> bool:
        return self.outcome in ("passed", "failed")

    @property
    def failing(self) -> bool:
        if self.outcome != "unscored":
            return self.outcome == "failed"
        # An item with no assertions can still crash.
        return any(trial.failed for trial in (self.trials[-1:] if self.repeated else self.trials))

    @property
    def judged(self) -> bool:
        return any(trial.outcome in ("passed", "failed") for trial in self.trials)

    @property
    def runs_without_assertions(self) -> bool:
        return self.outcome == "unscored" and not self.failing

    @property
    def first_trials(self) -> list[Trial]:
        return [trial for trial in self.trials if not trial.repeat]

    @property
    def repeated(self) -> bool:
        return self.trials[-1].repeat

    @property
    def passed_on_repeat(self) -> bool:
        return self.repeated and self.passed and any(trial.failed for trial in self.trials)

    @property
    def mixed(self) -> bool:
        """Crashes are no evidence of flakiness, so only the judge's failures count."""
        return len(self.trials) > 1 and self.count("passed") > 0 and self.count("failed") > 0

    @property
    def trial_to_show(self) -> Trial:
        """The trial that best explains the item's outcome."""
        explains = {"passed": ("passed",), "undecided": ("unjudged",)}
        for outcome in explains.get(self.outcome, ("failed", "crashed")):
            for trial in self.trials:
                if trial.outcome == outcome:
                    return trial
        return self.trials[0]

    @property
    def ways_of_failing(self) -> set[str]:
        """The assertions that some trial failed, with an empty one for a crash."""
        return {way for t in self.trials if t.failed for way in t.failed_assertions or [""]}

    def count(self, outcome: TrialOutcome) -> int:
        return sum(trial.outcome == outcome for trial in self.trials)

    def edit_since(self, earlier: "Item") -> str:
        return self.test.edit_since(earlier.test)


class ItemInRun(Struct, frozen=True):
    run: Run
    item: Item


class Reading(Struct, frozen=True):
    """What one run did."""

    run: Run
    items: dict[str, Item]
    not_run: frozenset[str] = frozenset()  # items of its suite version with no trial at all
    made_by_server: bool = False
    whole: bool = True  # False if only some of its items were asked for

    @property
    def trials(self) -> list[Trial]:
        return [trial for item in self.items.values() for trial in item.trials]

    @property
    def short_of_trials(self) -> set[str]:
        return {i.id for i in self.items.values() if len(i.trials) < i.runs_per_item}

    @property
    def finished(self) -> bool:
        stopped_short = self.not_run or self.short_of_trials
        return bool(self.items) and self.run.status != "running" and not stopped_short

    @property
    def crashed(self) -> bool:
        return any(trial.outcome == "crashed" for trial in self.trials)

    @property
    def needed_no_model(self) -> bool:
        scored = [item for item in self.items.values() if item.assertions]
        return bool(scored) and all(item.decided_by_code for item in scored)

    @property
    def judge_failed(self) -> bool:
        if any(trial.assertion for item in self.items.values() for trial in item.trials):
            return False
        scored = (i for i in self.items.values() if i.assertions and not i.decided_by_code)
        return self.finished and any(t.output is not None for i in scored for t in i.trials)


def digest(text: str | bytes) -> int:
    """The same in every process, unlike `hash`."""
    return crc32(text if isinstance(text, bytes) else text.encode(errors="replace"))


def trial_outcome(
    assertions: frozenset[str], passed: set[str], any_failed: bool, traced_without_output: bool
) -> TrialOutcome:
    if any_failed:
        return "failed"
    if not passed:
        return "crashed" if traced_without_output else "unjudged"
    return "passed" if assertions <= passed else "unjudged"


def item_outcome(
    trials: Sequence[Trial], runs_per_item: int, pass_threshold: int, scored: bool
) -> ItemOutcome:
    if not scored:
        return "unscored"
    outcomes = [trial.outcome for trial in trials]
    passed = outcomes.count("passed")
    if passed >= pass_threshold:
        return "passed"
    unjudged, repeats = outcomes.count("unjudged"), sum(trial.repeat for trial in trials)
    if passed + unjudged == len(trials):
        return "undecided"
    # A repeat takes the place of an unjudged trial.
    could_still_pass = max(0, unjudged - repeats) + max(0, runs_per_item - len(trials))
    return "failed" if passed + could_still_pass < pass_threshold else "undecided"
