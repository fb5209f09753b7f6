"""The statistics behind the evidence row."""

from math import sqrt
from statistics import NormalDist

_Z_95 = NormalDist().inv_cdf(0.975)


def p90(values: list[float]) -> float:
    import numpy

    return float(numpy.percentile(values, 90))


def sign_test(fixes: int, regressions: int) -> float:
    """The exact two-sided p-value."""
    if fixes == regressions:
        return 1.0
    # scipy.stats.binomtest gives the same number, but importing it adds most of a second.
    from scipy.special import bdtr

    return min(1.0, round(2 * float(bdtr(min(fixes, regressions), fixes + regressions, 0.5)), 15))


def paired_interval(fixes: int, regressions: int, items: int) -> tuple[float, float]:
    """Bonett and Price's 95% interval for a paired change in rate, which holds for few items."""
    up, down = (fixes + 1) / (items + 2), (regressions + 1) / (items + 2)
    margin = _Z_95 * sqrt((up + down - (up - down) ** 2) / (items + 2))
    return max(-1.0, up - down - margin), min(1.0, up - down + margin)
