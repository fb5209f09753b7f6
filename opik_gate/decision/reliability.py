"""The running count of failed trials among items that pass, where no criterion would notice."""

from collections.abc import Iterable

from msgspec import Struct

from opik_gate.decision.items import Item, Reading, Trial
from opik_gate.decision.stats import fishers_test

CHANCE = 0.0005
CHANCE_IF_NONE_EVER_FAILED = 0.005  # such a suite has little noise to raise a false alarm
# Or, after a long spell with no failure, any hiccup would be beyond chance.
LEAST_RATE = 0.02


class TrialCount(Struct, frozen=True, array_like=True):
    trials: int = 0
    failed: int = 0
    newest_item: str = ""  # ids are in the order of time, so a higher one was added since

    @classmethod
    def of(cls, trials: list[Trial]) -> "TrialCount":
        return cls(len(trials), sum(trial.failed for trial in trials))


def worse_than_usual(reading: Reading, usual: TrialCount) -> TrialCount | None:
    """Among the items that were counted before: others may fail at another rate."""
    known = (item for item in reading.items.values() if _age(item.id) <= _age(usual.newest_item))
    return _worse(list(known), usual)


def count_trials(count: TrialCount, readings: Iterable[Reading]) -> TrialCount:
    """A less reliable run is left out, or it would become the norm. Accepted, it is the norm."""
    for reading in readings:
        if worse_than_usual(reading, count) and not reading.run.acceptance:
            continue
        items = list(reading.items.values())
        own, before = _count(items, repeats=False), TrialCount() if _worse(items, count) else count
        newest = max([count.newest_item, *reading.items], key=_age)
        count = TrialCount(before.trials + own.trials, before.failed + own.failed, newest)
    return count


def _worse(items: list[Item], usual: TrialCount) -> TrialCount | None:
    """Their own count, without their repeats or with them, if either is beyond chance."""
    failed = max(usual.failed, int(usual.trials * LEAST_RATE))
    chance = CHANCE if usual.failed else CHANCE_IF_NONE_EVER_FAILED
    for own in (_count(items, repeats=False), _count(items, repeats=True)):
        if fishers_test(failed, usual.trials, own.failed, own.trials) < chance:
            return own
    return None


def _count(items: list[Item], repeats: bool) -> TrialCount:
    trials = (trial for item in items if item.passed for trial in item.trials)
    return TrialCount.of([trial for trial in trials if repeats or not trial.repeat])


def _age(item_id: str) -> tuple[int, str]:
    return len(item_id), item_id
