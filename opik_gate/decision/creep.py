"""Decay that no single step shows: creeping latency and cost, and trials that fail more often.

The baseline moves with every pass, so the candidate is also held to the older `creep_runs`.
"""

from collections.abc import Iterator

from opik_gate.decision.budgets import hidden_cost, latency_ceiling, shared
from opik_gate.decision.comparison import Comparison
from opik_gate.decision.figures import MeasuredRun, cost_rise, latency_rise
from opik_gate.decision.items import Item
from opik_gate.decision.rows import ReviewItem, at_most
from opik_gate.decision.stats import chance_of_more
from opik_gate.wording import dollars, milliseconds

CONFIDENCE = 0.99


def creep(c: Comparison) -> Iterator[ReviewItem]:
    older = [(side, _name(side, c)) for side in c.evidence.creep_runs]
    for check, sides in (
        (_latency_creep, older),
        (_cost_creep, older),
        (_less_reliable, [(c.baseline, "the baseline"), *older]),
    ):
        if why := next(filter(None, (check(c, side, name) for side, name in sides)), None):
            yield ReviewItem(why)


def _name(side: MeasuredRun, c: Comparison) -> str:
    run, accepted = side.reading.run, c.evidence.choice.accepted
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


def _less_reliable(c: Comparison, earlier: MeasuredRun, name: str) -> str | None:
    """Among items that pass in both, where no criterion would notice."""
    old, new = [], []
    for pair in c.pairs:
        before = earlier.reading.items.get(pair.id)
        if pair.passes and before and before.passed and not pair.candidate.edit_since(before):
            old.append(before)
            new.append(pair.candidate)
    (failed_before, of_before), (failed, of_now) = _failed_trials(old), _failed_trials(new)
    if chance_of_more(failed_before, of_before, failed, of_now) >= 1 - CONFIDENCE:
        return None
    return (
        f"Items that still pass are less reliable: {failed:,} of their {of_now:,} trials failed, "
        f"against {failed_before:,} of {of_before:,} in {name}."
    )


def _failed_trials(items: list[Item]) -> tuple[int, int]:
    trials = [trial for item in items for trial in item.first_trials]
    return sum(trial.failed for trial in trials), len(trials)
