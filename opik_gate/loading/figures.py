"""Latency and cost: of the candidate, the baseline, and the runs that creep is measured from."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from statistics import fmean

from msgspec.structs import replace

from opik_gate.decision.baseline import ChosenRuns
from opik_gate.decision.figures import Figures, Measure, Measured, MeasuredRun, Spans, figures_of
from opik_gate.decision.items import Reading
from opik_gate.decision.runs import Run
from opik_gate.decision.stats import p90
from opik_gate.errors import SpansMissing, TracesDeleted
from opik_gate.loading.comparability import mismatch
from opik_gate.loading.forgiveness import needs_accepting
from opik_gate.loading.source import Source
from opik_gate.policy.model import Policy

SAMPLE_ITEMS = 1000
# Opik's totals include the judge, which waters a rise down, so even a small one is worth a look.
_JUMP, _RUNS_SEARCHED_FOR_A_JUMP = 1.1, 20


def needs_spans(policy: Policy) -> bool:
    """A trace's cost silently leaves out unpriced calls, so even `measure: trace` needs them."""
    by_app = policy.measure == "app" and policy.latency_p90_max_increase is not False
    return by_app or policy.cost_per_item_max_increase is not False


def both_figures(
    choice: ChosenRuns, baseline: Reading, candidate: Reading, policy: Policy, source: Source
) -> tuple[Figures, Figures]:
    """Of a sample, if the suite is large and nothing has moved; else of every item."""
    old, new = samples(choice, baseline, candidate, policy, source)
    if new is not candidate:
        sampled = _figures(choice, old, new, candidate, policy, source)
        totals = figures_of(baseline, {}, "trace"), figures_of(candidate, {}, "trace")
        if _nothing_moved(sampled, totals, policy):
            return sampled
    return _figures(choice, baseline, candidate, candidate, policy, source)


def samples(
    choice: ChosenRuns, baseline: Reading, candidate: Reading, policy: Policy, source: Source
) -> tuple[Reading, Reading]:
    """Neighbours by id, which ran side by side: spans can only be asked for by time."""
    ids = sorted(baseline.items.keys() & candidate.items.keys())
    if len(ids) < 2 * SAMPLE_ITEMS or not needs_spans(policy):
        return baseline, candidate
    oldest = [source.sample(run) for run in older_runs(choice, policy.min_items)[:1]]
    last = max((id_ for reading in oldest for id_ in reading.items), default=ids[-1])
    ids = ids[: max(bisect_right(ids, last), SAMPLE_ITEMS)][-SAMPLE_ITEMS:]

    def sample(reading: Reading) -> Reading:
        items = (reading.items[id_] for id_ in ids)
        first = {item.id: replace(item, trials=tuple(item.first_trials)) for item in items}
        return replace(reading, items=first, whole=False)

    return sample(baseline), sample(candidate)


def measured(reading: Reading, measure: Measure, policy: Policy, source: Source) -> Figures:
    [spans] = source.spans([reading], insist=False) if needs_spans(policy) else [{}]
    return figures_of(reading, spans, measure)


def creep_runs(
    choice: ChosenRuns, candidate: Figures, policy: Policy, source: Source
) -> list[MeasuredRun]:
    """The accepted run or, with none, the oldest that has each figure.

    A baseline that never passed the gate may itself be slower than the run before it. If the oldest
    run was slower still, that would go unseen, so the run before the biggest jump is added.
    """
    enough = max(1, min(policy.min_items, len(candidate.by_item)))
    oldest_first = older_runs(choice, enough)

    @cache
    def side(number: int) -> MeasuredRun:
        reading = source.sample(oldest_first[number])
        figures = measured(reading, candidate.measure, policy, source)
        return MeasuredRun(reading, figures.shared_with(candidate))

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
        usable = [run for run in choice.history.since_accepted if run.trial_count >= enough]
        jumps = _before_a_jump([choice.candidate, *usable[:_RUNS_SEARCHED_FOR_A_JUMP]])
        chosen |= {number for number, run in enumerate(oldest_first) if run.id in jumps}
    return [side(number) for number in sorted(chosen) if number < len(oldest_first)]


def older_runs(choice: ChosenRuns, fewest_trials: int) -> list[Run]:
    """Those before the baseline, oldest first. Creep starts again from an accepted run."""
    earlier = [] if choice.reason == "accepted" else choice.history.since_accepted[::-1]
    older = (run for run in earlier if run.order < choice.baseline.order)
    return [run for run in older if run.trial_count >= max(1, fewest_trials)]


def _figures(
    choice: ChosenRuns, old: Reading, new: Reading, whole: Reading, policy: Policy, source: Source
) -> tuple[Figures, Figures]:
    """`whole` is the candidate, of which `new` may be a sample."""
    by_app, named = policy.measure == "app", choice.reason == "named"
    try:
        new_spans, old_spans = source.spans([new, old], by_app) if needs_spans(policy) else ({}, {})
    except TracesDeleted as deleted:
        if named or deleted.run_id == new.run.id:
            raise
        raise needs_accepting(deleted.reason, whole, policy) from None
    if by_app and (reason := _lacks_spans(new, new_spans)):
        raise SpansMissing(
            reason, "Run the suite again, or set `measure: trace` to measure whole traces."
        )
    if by_app and (reason := _lacks_spans(old, old_spans)):
        raise mismatch(reason, "set `measure: trace` to measure whole traces", whole, policy, named)
    measure: Measure = "app" if by_app and old_spans and new_spans else "trace"
    return figures_of(old, old_spans, measure), figures_of(new, new_spans, measure)


def _lacks_spans(reading: Reading, spans: Spans) -> str | None:
    if not (short := [trace_id for trace_id, trace in spans.items() if not trace.whole]):
        return None
    return (
        f"Opik lacks spans of {len(short):,} of the {len(spans):,} trials of "
        f"{reading.run.label}, such as trace {min(short)}: they were deleted, or never arrived."
    )


def _nothing_moved(
    sample: tuple[Figures, Figures], totals: tuple[Figures, Figures], policy: Policy
) -> bool:
    """By half its budget, up or down, in the sample or in the totals of every item's traces.

    Those totals include the judge, so only the application's share of them has a budget.
    """
    old, new = totals[0].shared_with(totals[1]), totals[1].shared_with(totals[0])
    if len(old.costs) * len(new.trials) != len(new.costs) * len(old.trials):
        return False
    sides = (*sample, old, new, old.shared_with(sample[0]))
    latencies, costs = [side.latencies for side in sides], [side.costs for side in sides]
    for limit, statistic, values in (
        (policy.latency_p90_max_increase, p90, latencies),
        (policy.latency_p90_max_increase, fmean, latencies),
        (policy.cost_per_item_max_increase, fmean, costs),
    ):
        if limit is False or not any(values):
            continue
        if not all(values):
            return False
        before, after, total_before, total_after, total_of_sample = map(statistic, values)
        share = min(1.0, before / total_of_sample)
        if max(abs(after / before - 1), abs(total_after / total_before - 1) / share) > limit / 2:
            return False
    return True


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
