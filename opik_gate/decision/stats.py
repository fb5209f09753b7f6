"""The statistics. scipy.special is imported late, and scipy.stats never: it takes a second."""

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


def chance_of_more(before: int, out_of_before: int, after: int, out_of_after: int) -> float:
    """The one-sided p-value that a share rose: so many of all the events fell on the later side."""
    if not out_of_before or after * out_of_before <= before * out_of_after:
        return 1.0
    from scipy.special import bdtrc

    return float(bdtrc(after - 1, before + after, out_of_after / (out_of_before + out_of_after)))


def chance_of_rise(pairs: Sequence[tuple[float, float]], overall_ratio: float) -> float:
    """The one-sided p-value that a figure rose, from each item's value before and after.

    Two tests share it. A paired t-test of the log ratios finds a rise across the items. A few much
    slower items hide from that by widening its spread, so the second asks whether the overall
    figure moved further than one typical item does.
    """
    changes = [log(after / before) for before, after in pairs]
    if len(changes) < 2:
        return 1.0
    from scipy.special import stdtr

    freedom, typical = len(changes) - 1, median(changes)
    across = fmean(changes) / max(stdev(changes), _NO_NOISE) * sqrt(len(changes))
    item_noise = median(abs(change - typical) for change in changes) / _MEDIAN_DEVIATION
    in_the_tail = log(overall_ratio) / max(item_noise, _NO_NOISE)
    return min(1.0, 2 * float(stdtr(freedom, -max(across, in_the_tail))))
