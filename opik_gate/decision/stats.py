"""The statistics. scipy is imported late, and scipy.stats rarely: it takes a second."""

from collections.abc import Sequence
from math import log, sqrt
from statistics import NormalDist, fmean, median, quantiles, stdev

_Z_95 = NormalDist().inv_cdf(0.975)
_MEDIAN_DEVIATION = NormalDist().inv_cdf(0.75)  # of a normal variable, in standard deviations
_NO_NOISE = 1e-9  # keeps identical figures from dividing by zero


def p90(values: list[float]) -> float:
    """Interpolated, as Opik's own is."""
    return quantiles(values, n=10, method="inclusive")[-1] if values[1:] else values[0]


def sign_test(fixes: int, regressions: int) -> float:
    """The exact two-sided p-value."""
    if fixes == regressions:
        return 1.0
    from scipy.special import bdtr

    return min(1.0, round(2 * float(bdtr(min(fixes, regressions), fixes + regressions, 0.5)), 15))


def paired_interval(fixes: int, regressions: int, items: int) -> tuple[float, float]:
    """Bonett and Price's 95% interval for a paired change in rate, which holds for few items."""
    up, down = (fixes + 1) / (items + 2), (regressions + 1) / (items + 2)
    margin = _Z_95 * sqrt((up + down - (up - down) ** 2) / (items + 2))
    return max(-1.0, up - down - margin), min(1.0, up - down + margin)


def chance_of_at_least(count: int, out_of: int, rate: float) -> float:
    """Exact for a count above the expected one, and 1 for any other."""
    if count <= out_of * rate:
        return 1.0
    from scipy.special import bdtrc

    return float(bdtrc(count - 1, out_of, rate))


def chance_of_more(before: int, out_of_before: int, after: int, out_of_after: int) -> float:
    """The one-sided p-value that a share rose: so many of all the events fell on the later side."""
    if not out_of_before:
        return 1.0
    return chance_of_at_least(after, before + after, out_of_after / (out_of_before + out_of_after))


def fishers_test(before: int, out_of_before: int, after: int, out_of_after: int) -> float:
    """The same, and sharper when a large share fails. It matters only where that one is small."""
    if (rough := chance_of_more(before, out_of_before, after, out_of_after)) > 0.05:
        return rough
    from scipy.stats import hypergeom

    return float(
        hypergeom.sf(after - 1, out_of_before + out_of_after, before + after, out_of_after)
    )


def chance_of_rise(pairs: Sequence[tuple[float, float]], ratio: float, of_p90: bool) -> float:
    """The one-sided p-value that a figure rose by `ratio`, from each item's value before and after.

    Two tests share it. A paired t-test of the log ratios finds a rise across the items. A few much
    slower items hide from that by widening its spread, so the second asks whether the overall
    figure moved further than a typical item's noise would move it.
    """
    changes = [log(after / before) for before, after in pairs]
    if len(changes) < 2:
        return 1.0
    from scipy.special import stdtr

    across = fmean(changes) / max(stdev(changes), _NO_NOISE) * sqrt(len(changes))
    typical = median(changes)
    noise = max(median(abs(change - typical) for change in changes) / _MEDIAN_DEVIATION, _NO_NOISE)
    if of_p90:
        noise *= _p90_steadiness([before for before, _ in pairs], noise / sqrt(2))
    in_the_tail = log(ratio) / noise
    return min(1.0, 2 * float(stdtr(len(changes) - 1, -max(across, in_the_tail))))


def _p90_steadiness(values: list[float], noise: float) -> float:
    """The p90's noise as a share of one item's. The more items lie near it, the less it moves."""
    around = NormalDist(log(p90(values)), noise)
    above = [around.cdf(log(value)) for value in values]
    crossings = sqrt(sum(chance * (1 - chance) for chance in above))
    nearby = sum(around.pdf(log(value)) for value in values) * noise
    return crossings / nearby if 0 < crossings < nearby else 1.0
