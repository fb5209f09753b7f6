"""Decay that no single step shows: creeping latency and cost, and trials that fail more often.

The baseline moves with every pass, so the candidate is also held to the accepted run or, with
none, to the oldest that can be measured.
"""

from collections.abc import Iterator

from opik_gate.decision.budgets import hidden_cost, latency_ceiling, shared
from opik_gate.decision.comparison import Comparison
from opik_gate.decision.evidence import Side
from opik_gate.decision.figures import cost_rise, latency_rise
from opik_gate.decision.items import Item
from opik_gate.decision.rows import Doubt, at_most
from opik_gate.decision.stats import chance_of_more
from opik_gate.wording import dollars, milliseconds

CONFIDENCE = 0.99


def drift(c: Comparison) -> Iterator[Doubt]:
    unreliable = _less_reliable(c, c.baseline, "the baseline")
    if oldest := c.evidence.oldest:
        run = oldest.reading.run
        name = f"the {'accepted' if run is c.evidence.choice.accepted else 'older'} run {run.label}"
        yield from map(Doubt, _creep(c, oldest, name))
        unreliable = unreliable or _less_reliable(c, oldest, name)
    if unreliable:
        yield Doubt(unreliable)


def _creep(c: Comparison, oldest: Side, name: str) -> Iterator[str]:
    old, new = shared(oldest.figures, c.candidate.figures)
    if c.policy.latency_p90_max_increase is not False and (rise := latency_rise(old, new)):
        over_budget = not at_most(rise.after, latency_ceiling(rise, c.policy))
        if over_budget and rise.beyond_chance(CONFIDENCE):
            yield f"The p90 latency has crept up since {name}: {rise.in_words(milliseconds)}."
    if (limit := c.policy.cost_per_item_max_increase) is not False:
        rise = cost_rise(old, new)
        if rise and not at_most(rise.increase, limit) and rise.beyond_chance(CONFIDENCE):
            yield f"The mean cost has crept up since {name}: {rise.in_words(dollars)}."
        elif hidden := hidden_cost(old, new, name, limit):
            yield hidden


def _less_reliable(c: Comparison, earlier: Side, name: str) -> str | None:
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
    trials = [trial for item in items for trial in item.trials]
    return sum(trial.failed for trial in trials), len(trials)
