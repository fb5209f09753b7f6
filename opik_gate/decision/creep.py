"""Decay that no single step shows: creeping latency and cost, and trials that fail more often.

The baseline moves with every pass, so the candidate is also held to the older `creep_runs`.
"""

from collections.abc import Iterator
from itertools import chain

from opik_gate.decision.budgets import hidden_cost, latency_ceiling, shared
from opik_gate.decision.comparison import Comparison
from opik_gate.decision.figures import MeasuredRun, cost_rise, latency_rise
from opik_gate.decision.reliability import TrialCount, worse_than_usual
from opik_gate.decision.rows import ReviewItem, at_most
from opik_gate.decision.stats import chance_of_more
from opik_gate.text.wording import dollars, milliseconds

CONFIDENCE = 0.99


def creep(c: Comparison) -> Iterator[ReviewItem]:
    older = [(side, _name(side, c)) for side in c.table.creep_runs]
    # The running count says more than the baseline alone, once it has several runs.
    enough = c.table.items.trial_count.trials >= 2 * len(c.candidate.reading.trials)
    single_runs = older if enough else [(c.baseline, "the baseline"), *older]
    paired = (_less_reliable(c, *side) for side in single_runs)
    for findings in (
        (_latency_creep(c, *side) for side in older),
        (_cost_creep(c, *side) for side in older),
        chain([_less_reliable_than_usual(c)], paired),
    ):
        if why := next(filter(None, findings), None):
            yield ReviewItem(why)


def _name(side: MeasuredRun, c: Comparison) -> str:
    run, accepted = side.reading.run, c.table.choice.history.accepted
    return f"the {'accepted' if accepted and run.id == accepted.id else 'older'} run {run.label}"


def _latency_creep(c: Comparison, earlier: MeasuredRun, name: str) -> str | None:
    rise = latency_rise(*shared(earlier.figures, c.candidate.figures))
    if not rise or c.policy.latency_p90_max_increase is False:
        return None
    if at_most(rise.after, latency_ceiling(rise, c.policy)) or not rise.beyond_chance(CONFIDENCE):
        return None
    return f"The p90 latency has crept up since {name}: {rise.in_words(milliseconds)}."


def _cost_creep(c: Comparison, earlier: MeasuredRun, name: str) -> str | None:
    old, new = shared(earlier.figures, c.candidate.figures)
    limit, rise = c.policy.cost_per_item_max_increase, cost_rise(old, new)
    if limit is False or not old.costs:
        return None
    if rise and not at_most(rise.increase, limit) and rise.beyond_chance(CONFIDENCE):
        return f"The mean cost has crept up since {name}: {rise.in_words(dollars)}."
    return hidden_cost(old, new, name, limit)


def _less_reliable_than_usual(c: Comparison) -> str | None:
    now = worse_than_usual(c.candidate.reading, usual := c.table.items.trial_count)
    return _in_words(now, usual, "earlier runs") if now else None


def _less_reliable(c: Comparison, earlier: MeasuredRun, name: str) -> str | None:
    """Among items that pass in both, so it also holds across a change to the suite."""
    both = [(earlier.reading.items.get(p.id), p.candidate) for p in c.pairs if p.passes]
    alike = [(old, new) for old, new in both if old and old.passed and not new.edit_since(old)]
    old, new = (TrialCount.of([t for two in alike for t in two[n].first_trials]) for n in (0, 1))
    chance = chance_of_more(old.failed, old.trials, new.failed, new.trials)
    return _in_words(new, old, name) if chance < 1 - CONFIDENCE else None


def _in_words(now: TrialCount, before: TrialCount, where: str) -> str:
    return (
        f"Items that still pass are less reliable: {now.failed:,} of their {now.trials:,} trials "
        f"failed, against {before.failed:,} of {before.trials:,} in {where}."
    )
