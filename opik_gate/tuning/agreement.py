"""How well the judge agrees with people. A pass is the positive class."""

from collections.abc import Sequence

from msgspec import Struct

# Opik's own guidance: about 100 balanced labels, and both rates above 90%.
LABELS_WANTED = 100
FEWEST_OF_A_KIND = 40
RATE_WANTED = 0.9


class Confusion(Struct):
    true_positive: int
    false_negative: int
    false_positive: int
    true_negative: int


class Rate(Struct):
    rate: float | None
    low: float | None
    high: float | None


class Agreement(Struct):
    labels: int
    confusion: Confusion
    true_positive_rate: Rate
    true_negative_rate: Rate
    kappa: float | None
    enough_labels: bool
    meets_guidance: bool


def agreement(labels: Sequence[tuple[bool, bool]]) -> Agreement:
    """Each label is (the person passed it, the judge passed it)."""
    kinds = ((True, True), (True, False), (False, True), (False, False))
    tp, fn, fp, tn = (labels.count(kind) for kind in kinds)
    rates = wilson(tp, tp + fn), wilson(tn, tn + fp)
    enough = len(labels) >= LABELS_WANTED and min(tp + fn, tn + fp) >= FEWEST_OF_A_KIND
    met = enough and all((rate.rate or 0) > RATE_WANTED for rate in rates)
    chance = (tp + fp) * (fp + tn) + (tp + fn) * (fn + tn)
    kappa = 2 * (tp * tn - fn * fp) / chance if chance else None
    return Agreement(len(labels), Confusion(tp, fn, fp, tn), *rates, kappa, enough, met)


def wilson(successes: int, trials: int) -> Rate:
    if not trials:
        return Rate(None, None, None)
    from scipy.stats import binomtest

    interval = binomtest(successes, trials).proportion_ci(method="wilson")
    return Rate(successes / trials, float(interval.low), float(interval.high))
