"""Which items get more trials, so that noise is not taken for a regression.

Repeating only the surprises is quieter than three trials of every item, at a third of the cost.
"""

from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct

from opik_gate.decision.items import PASSES_TO_CONFIRM, Reading, TrialOutcome
from opik_gate.decision.stats import chance_of_at_least

FAILURES_TO_CONFIRM = 5
MOST_UNJUDGED = 3
MOST_REPLACED_TRIALS = 4
RECENT_RUNS = 2
# More surprises than this rate of noise gives once in a thousand runs mean a broken build.
WORST_NOISE, TOO_UNLIKELY = 0.1, 0.001

Outcomes = dict[str, list[TrialOutcome]]  # by item, in the order they came
RunTrials = Callable[[Mapping[str, int], bool], Outcomes]  # how many of each, and are they repeats


class Expected(Struct, frozen=True):
    """An item's own policy, and how it has done lately."""

    runs_per_item: int = 1
    pass_threshold: int = 1
    safety: bool = False
    passed_lately: bool = False
    failed_lately: bool = False

    @property
    def known_failure(self) -> bool:
        return self.failed_lately and not self.passed_lately

    @property
    def new(self) -> bool:
        return not (self.passed_lately or self.failed_lately)

    def threshold(self, trials: int) -> int:
        """Opik must be told it, or it would show an item that passed once in six as passed."""
        return PASSES_TO_CONFIRM if self.runs_per_item == 1 < trials else self.pass_threshold


def lately(recent: Sequence[Reading], item_id: str) -> tuple[bool, bool]:
    """Whether it passed, and whether it failed, in the baseline or the newest runs."""
    items = [reading.items[item_id] for reading in recent if item_id in reading.items]
    return any(item.passed for item in items), any(item.failing for item in items)


def run_and_confirm(
    expected: Mapping[str, Expected], run_trials: RunTrials, confirm: bool = True
) -> tuple[Outcomes, int]:
    """Every item's outcomes, and how many surprises were too many to repeat."""
    outcomes = run_trials({id_: item.runs_per_item for id_, item in expected.items()}, False)
    if not confirm:
        return outcomes, 0
    # New items are counted apart: many freshly captured ones fail, and that is no broken build.
    beyond_noise = _beyond_noise({i: e for i, e in expected.items() if e.new}, outcomes)
    beyond_noise |= _beyond_noise({i: e for i, e in expected.items() if e.passed_lately}, outcomes)
    while True:
        more = {id_: trials_wanted(item, outcomes[id_]) for id_, item in expected.items()}
        more = {id_: count for id_, count in more.items() if count and id_ not in beyond_noise}
        if not more:
            return outcomes, len(beyond_noise)
        for id_, repeats in run_trials(more, True).items():
            outcomes[id_] += repeats


def trials_wanted(item: Expected, so_far: Sequence[TrialOutcome]) -> int:
    passed, judged_failures = so_far.count("passed"), so_far.count("failed")
    failed = judged_failures + so_far.count("crashed")
    if item.runs_per_item > 1:
        return _replacements(item, passed, judged_failures, len(so_far))
    if passed >= PASSES_TO_CONFIRM or (so_far[0] == "passed" and not item.failed_lately):
        return 0
    if (item.known_failure and failed) or (item.safety and judged_failures):
        return 0
    if so_far.count("unjudged") >= MOST_UNJUDGED:
        return 0
    return min(PASSES_TO_CONFIRM - passed, FAILURES_TO_CONFIRM - failed)


def _replacements(item: Expected, passed: int, judged_failures: int, trials: int) -> int:
    """An item with several trials keeps its threshold: only those with no verdict are replaced."""
    without_verdict = item.runs_per_item - passed - judged_failures
    if not 0 < item.pass_threshold - passed <= without_verdict:
        return 0
    if item.known_failure and not passed and trials > item.runs_per_item:
        return 0
    return min(item.pass_threshold - passed, item.runs_per_item + MOST_REPLACED_TRIALS - trials)


def _beyond_noise(items: Mapping[str, Expected], first: Outcomes) -> set[str]:
    surprises = {i for i, item in items.items() if first[i].count("passed") < item.pass_threshold}
    unlikely = chance_of_at_least(len(surprises), len(items), WORST_NOISE) < TOO_UNLIKELY
    return surprises if unlikely else set()
