"""The running count of failed trials among items that pass, where no criterion would notice."""

from collections.abc import Iterable

from msgspec import Struct

from opik_gate.decision.items import Reading, Trial
from opik_gate.decision.stats import fishers_test

CHANCE = 0.0005
CHANCE_IF_NONE_EVER_FAILED = 0.005  # such a suite has little noise to raise a false alarm
# Or, after a long spell with no failure, any hiccup would be beyond chance.
LEAST_RATE = 0.02


class TrialCount(Struct, frozen=True, array_like=True):
    version: str | None = None  # of the suite: other items fail at another rate
    trials: int = 0
    failed: int = 0

    @classmethod
    def of(cls, trials: list[Trial], version: str | None = None) -> "TrialCount":
        return cls(version, len(trials), sum(trial.failed for trial in trials))


def worse_than_usual(reading: Reading, usual: TrialCount) -> TrialCount | None:
    """The run's own count, without its repeats or with them, if either is beyond chance."""
    failed = max(usual.failed, int(usual.trials * LEAST_RATE))
    chance = CHANCE if usual.failed else CHANCE_IF_NONE_EVER_FAILED
    for own in (_count(reading, repeats=False), _count(reading, repeats=True)):
        alike = own.version == usual.version
        if alike and fishers_test(failed, usual.trials, own.failed, own.trials) < chance:
            return own
    return None


def count_trials(count: TrialCount, readings: Iterable[Reading]) -> TrialCount:
    """A less reliable run is left out, or it would become the norm. Accepted, it is the norm."""
    for reading in readings:
        own, worse = _count(reading, repeats=False), worse_than_usual(reading, count)
        if own.version != count.version or (worse and reading.run.acceptance):
            count = own
        elif not worse:
            count = TrialCount(own.version, count.trials + own.trials, count.failed + own.failed)
    return count


def _count(reading: Reading, repeats: bool) -> TrialCount:
    trials = (trial for item in reading.items.values() if item.passed for trial in item.trials)
    return TrialCount.of([t for t in trials if repeats or not t.repeat], reading.run.version)
