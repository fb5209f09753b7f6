import numpy
import pytest
from scipy.stats import binomtest

from opik_gate.decision.stats import paired_interval, sign_test
from opik_gate.tuning.agreement import agreement, wilson


@pytest.mark.parametrize(("fixes", "regressions"), [(3, 0), (1, 9), (4, 4), (5, 4), (400, 480)])
def test_the_sign_test_is_the_exact_binomial_test(fixes, regressions):
    expected = binomtest(fixes, fixes + regressions).pvalue
    assert sign_test(fixes, regressions) == pytest.approx(expected)


@pytest.mark.parametrize("items", [10, 30, 500])
@pytest.mark.parametrize(
    ("up", "down"), [(0.01, 0.01), (0, 0.1), (0.05, 0.15), (0.3, 0.1), (0.2, 0.2)]
)
def test_the_interval_covers_the_true_change(items, up, down):
    draws = numpy.random.default_rng(1).multinomial(items, [up, down, 1 - up - down], 4000)
    intervals = [paired_interval(fixes, regressions, items) for fixes, regressions, _ in draws]
    assert numpy.mean([low <= up - down <= high for low, high in intervals]) >= 0.94
    assert numpy.mean([high - low for low, high in intervals]) < 3 / items**0.5


@pytest.mark.parametrize(
    ("successes", "trials", "low", "high"),
    # Newcombe (1998), Statistics in Medicine 17, 857-872: the score method's worked examples.
    [
        (81, 263, 0.2553, 0.3662),
        (15, 148, 0.0624, 0.1605),
        (0, 20, 0, 0.1611),
        (1, 29, 0.0061, 0.1718),
    ],
)
def test_wilson_matches_published_values(successes, trials, low, high):
    rate = wilson(successes, trials)
    assert (rate.low, rate.high) == pytest.approx((low, high), abs=5e-5)


def labels(tp, fn, fp, tn):
    return [(True, True)] * tp + [(True, False)] * fn + [(False, True)] * fp + [(False, False)] * tn


@pytest.mark.parametrize(
    ("table", "kappa"),
    # The worked examples of Wikipedia's article on Cohen's kappa.
    [((20, 5, 10, 15), 0.4), ((45, 15, 25, 15), 0.1304), ((25, 35, 5, 35), 0.2593)],
)
def test_kappa_matches_published_values(table, kappa):
    assert agreement(labels(*table)).kappa == pytest.approx(kappa, abs=5e-5)


@pytest.mark.parametrize(
    ("table", "met"),
    [
        ((46, 4, 4, 46), True),
        ((45, 5, 4, 46), False),
        ((46, 4, 5, 45), False),
        ((50, 0, 0, 49), False),
        ((60, 0, 0, 40), True),
        ((61, 0, 0, 39), False),
    ],
)
def test_the_guidance_needs_enough_balanced_labels_and_both_rates_above_90(table, met):
    assert agreement(labels(*table)).meets_guidance == met
