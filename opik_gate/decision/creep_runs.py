"""The older runs that creep is measured from."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise

from opik_gate.decision.baseline import ChosenRuns
from opik_gate.decision.figures import Figures, Measured, MeasuredRun, figures_of
from opik_gate.decision.runs import Run
from opik_gate.decision.source import Source
from opik_gate.policy.model import Policy

# Opik's totals include the judge, which waters a rise down, so even a small one is worth a look.
_JUMP = 1.1


def creep_runs(
    choice: ChosenRuns, candidate: Figures, policy: Policy, source: Source
) -> list[MeasuredRun]:
    """The accepted run or, with none, the oldest that has each figure.

    A baseline that never passed the gate may itself be slower than the run before it. If the oldest
    run was slower still, that would go unseen, so the run before the biggest jump is added.
    """
    enough = max(1, min(policy.min_items, len(candidate.by_item)))
    usable = [run for run in choice.history if run.trial_count >= enough]
    oldest_first = older_runs(choice, enough)

    @cache
    def side(number: int) -> MeasuredRun:
        reading = source.sample(oldest_first[number])
        [spans] = source.spans([reading], False) if needs_spans(policy) else [{}]
        return MeasuredRun(
            reading, figures_of(reading, spans, candidate.measure).shared_with(candidate)
        )

    def oldest_with(figure: Callable[[Measured], float | None]) -> int:
        def has_it(number: int) -> bool:
            by_item = side(number).figures.by_item
            return sum(any(map(figure, trials)) for trials in by_item.values()) >= enough

        # Traces expire oldest first, so halving finds the first run that still has them.
        numbers = range(len(oldest_first))
        return 0 if not numbers or has_it(0) else bisect_left(numbers, True, lo=1, key=has_it)

    chosen = {oldest_with(lambda trial: trial.latency_ms)}
    if candidate.costs:
        chosen.add(oldest_with(lambda trial: trial.cost))
    if choice.reason in ("run_before", "recorded_hold"):
        jumps = _before_a_jump([choice.candidate, *usable[: policy.history_runs]])
        chosen |= {number for number, run in enumerate(oldest_first) if run.id in jumps}
    return [side(number) for number in sorted(chosen) if number < len(oldest_first)]


def older_runs(choice: ChosenRuns, fewest_trials: int) -> list[Run]:
    """Those before the baseline, oldest first."""
    older = (run for run in reversed(choice.history) if run.order < choice.baseline.order)
    return [run for run in older if run.trial_count >= fewest_trials]


def needs_spans(policy: Policy) -> bool:
    """A trace's cost silently leaves out unpriced calls, so even `measure: trace` needs them."""
    by_app = policy.measure == "app" and policy.latency_p90_max_increase is not False
    return by_app or policy.cost_per_item_max_increase is not False


def _before_a_jump(newest_first: Sequence[Run]) -> set[str]:
    """For each of Opik's own totals, the run before its biggest rise that still stands."""
    found = set()
    for totals in ([r.p90_ms for r in newest_first], [r.mean_cost for r in newest_first]):
        rises = [
            (min(after, totals[0]) / before, run.id)
            for (after, before), run in zip(pairwise(totals), newest_first[1:], strict=True)
            if before
        ]
        if rises and max(rises)[0] >= _JUMP:
            found.add(max(rises)[1])
    return found
