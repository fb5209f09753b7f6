import random

import pytest

from opik_gate.policy.model import Policy
from opik_gate.running.confirm import Expected, run_and_confirm
from tests.decision.tables import TableSuite

cases = pytest.mark.parametrize
OUTCOMES = {"P": "passed", "F": "failed", "C": "crashed", "U": "unjudged"}
USUAL = Expected(passed_lately=True)
KNOWN = Expected(failed_lately=True)
HELD = Expected(passed_lately=True, failed_lately=True)
SAFETY = Expected(safety=True, passed_lately=True)
OF_THREE = Expected(3, 2, passed_lately=True)


def play(expected, letters):
    """How many of each item's letters were used, and how many surprises went unrepeated."""
    left = {id_: iter(some + "P" * 9) for id_, some in letters.items()}

    def run_trials(counts, repeats):
        return {i: [OUTCOMES[next(left[i])] for _ in range(n)] for i, n in counts.items()}

    outcomes, unrepeated = run_and_confirm(expected, run_trials)
    return {id_: len(some) for id_, some in outcomes.items()}, unrepeated


def verify(suite, **keys):
    return suite.verify(Policy(judge_validated=True, **keys))


@cases(
    ("item", "trials", "outcome"),
    [
        (USUAL, "P", "passed"),
        (USUAL, "Fpp", "passed"),
        (USUAL, "Cpp", "passed"),
        (USUAL, "Upp", "passed"),
        (USUAL, "Fffpfp", "passed"),
        (USUAL, "Fffff", "failed"),
        (USUAL, "Fpffff", "failed"),
        (USUAL, "Ccfcf", "failed"),
        (USUAL, "Uuu", "undecided"),
        (KNOWN, "F", "failed"),
        (KNOWN, "C", "failed"),
        (KNOWN, "Pf", "failed"),
        (KNOWN, "Pp", "passed"),
        (HELD, "Pp", "passed"),
        (HELD, "Fpp", "passed"),
        (SAFETY, "F", "failed"),
        (SAFETY, "Cpp", "passed"),
        (SAFETY, "Cpf", "failed"),
        (OF_THREE, "PFF", "failed"),
        (OF_THREE, "PPC", "passed"),
        (OF_THREE, "FFU", "failed"),
        (OF_THREE, "PFCp", "passed"),
        (OF_THREE, "PFUf", "failed"),
        (OF_THREE, "PFUuuuu", "undecided"),
        (OF_THREE, "CCCcccc", "failed"),
    ],
)
def test_when_repeating_stops_and_what_the_item_then_is(item, trials, outcome):
    assert play({"0": item}, {"0": trials.upper()}) == ({"0": len(trials)}, 0)
    suite = TableSuite(1, item.runs_per_item)
    [reading] = suite.read([suite.runs[suite.run({0: trials})]])
    assert reading.items["0"].outcome == outcome


@cases(("failing", "unrepeated"), [(14, 0), (15, 15)])
def test_more_surprises_than_noise_explains_are_not_repeated(failing, unrepeated):
    letters = {str(n): "F" * (n < failing) for n in range(60)}
    assert play(dict.fromkeys(letters, USUAL), letters)[1] == unrepeated


def test_a_batch_of_new_failures_does_not_stop_the_old_items_repeats():
    expected = {"old": USUAL} | {str(n): Expected() for n in range(40)}
    trials, unrepeated = play(expected, dict.fromkeys(expected, "F"))
    assert (trials["old"], trials["0"], unrepeated) == (3, 1, 40)


def test_a_confirmed_failure_is_not_excused_as_flaky_for_one_pass():
    suite = TableSuite()
    suite.run({1: "F"}), suite.run({0: "Fpffff"})
    assert not verify(suite).rows["regressions"].passed


def test_a_change_that_makes_everything_less_reliable_cannot_hide_behind_its_repeats():
    suite = TableSuite(60)
    suite.run(), suite.run(dict.fromkeys(range(12), "Fpp"))
    verdict = verify(suite)
    assert verdict.status == "needs_review"
    assert "12 of their 60 trials failed" in verdict.review_items[0].why


def noisy(seed, factor=1.0):
    rng = random.Random(seed)
    return [1000 * factor * rng.lognormvariate(0, 0.4) for _ in range(20)]


@cases(
    ("after", "beyond_chance"),
    [
        (noisy(34, 1.05), False),
        (noisy(6, 2), True),
        ([ms * (5 if n < 3 else 1) for n, ms in enumerate(noisy(2))], True),
    ],
    ids=["noise", "doubled", "a slower tail"],
)
def test_latency_confidence(after, beyond_chance):
    suite = TableSuite(20)
    suite.run(ms=noisy(1)), suite.run(ms=after)
    by_budget, by_chance = (
        verify(suite, latency_confidence=c).rows["latency"] for c in (None, 0.95)
    )
    assert (by_budget.passed, by_chance.passed) == (False, not beyond_chance)
    assert ("beyond chance" if beyond_chance else "within chance") in by_budget.note
