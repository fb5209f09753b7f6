"""The latency and cost criteria."""

from collections import Counter
from collections.abc import Callable

from opik_gate.decision.comparison import Comparison
from opik_gate.decision.figures import Figures, Rise, cost_rise, latency_rise
from opik_gate.decision.rows import RUN_AGAIN, ReviewItem, Row, at_most
from opik_gate.decision.stats import chance_of_more, p90
from opik_gate.policy.model import Policy
from opik_gate.text.wording import counted, dollars, milliseconds, percent, sentences

_FOREVER_MS = 1e15
_USUAL_CONFIDENCE = 0.95
_MORE_UNPRICED_P = 0.05


def latency(c: Comparison) -> Row:
    limit = c.policy.latency_p90_max_increase
    if limit is False:
        return _switched_off()
    old, new = shared(c.baseline.figures, c.candidate.figures)
    if not (rise := latency_rise(old, new)):
        if new.latencies:
            review_item = ReviewItem("The baseline has no durations, so latency was not compared.")
        else:
            side = "The candidate has no" if old.latencies else "Neither run has"
            review_item = ReviewItem(
                f"{side} durations, so latency was not compared.", remedy=RUN_AGAIN
            )
        return _unmeasured(limit, "p90", review_item)

    row, ceiling = _budget(c, limit, "p90", rise, milliseconds), latency_ceiling(rise, c.policy)
    if not row.passed and at_most(rise.after, ceiling):
        row.passed = True
        within = f"The rise is within latency_noise_ms ({c.policy.latency_noise_ms:g})."
        row.note = sentences(within, row.note)
    _weigh_chance(row, rise, c.policy.latency_confidence)
    if missing := sum(not (trial.crashed or trial.latency_ms) for trial in new.trials):
        gap = f"The candidate has no duration for {counted(missing, 'trial')}"
        row.note = sentences(row.note, f"{gap}.")
        if row.passed and not at_most(p90(new.latencies + [_FOREVER_MS] * missing), ceiling):
            row.review_item = ReviewItem(f"{gap}, enough to hide a slower p90.", remedy=RUN_AGAIN)
    return row


def cost(c: Comparison) -> Row:
    limit = c.policy.cost_per_item_max_increase
    if limit is False:
        return _switched_off()
    old, new = shared(c.baseline.figures, c.candidate.figures)
    hidden = hidden_cost(old, new, "the baseline", limit)
    if not (rise := cost_rise(old, new)):
        if hidden:
            return _unmeasured(limit, "mean", ReviewItem(hidden))
        return Row(threshold=limit, required=_required("mean", limit), note="no cost data")

    row = _budget(c, limit, "mean", rise, dollars)
    row.note = sentences(row.note, hidden or _trials_with_cost(old, new, "the baseline"))
    if hidden and row.passed:
        row.review_item = ReviewItem(hidden)
    return row


def _weigh_chance(row: Row, rise: Rise, confidence: float | None) -> None:
    level = confidence or _USUAL_CONFIDENCE
    beyond_chance = rise.increase > 0 and rise.beyond_chance(level)
    row.observed["beyond_chance"] = beyond_chance
    if rise.increase > 0:
        how = "beyond" if beyond_chance else "within"
        row.note = sentences(f"The rise is {how} chance at {percent(level)}.", row.note)
    if confidence and not (beyond_chance or row.passed):
        row.note = sentences("Over budget, but not held.", row.note)
        row.passed = True


def shared(old: Figures, new: Figures) -> tuple[Figures, Figures]:
    return old.shared_with(new), new.shared_with(old)


def latency_ceiling(rise: Rise, policy: Policy) -> float:
    allowed = rise.before * policy.latency_p90_max_increase
    return rise.before + max(allowed, policy.latency_noise_ms)


def hidden_cost(old: Figures, new: Figures, earlier: str, limit: float) -> str | None:
    """Why the mean cost could be wrong. `earlier` names the old run."""
    if unpriced := _more_unpriced_calls(old, new, earlier):
        return unpriced
    before, after = old.costs, new.costs
    if not (before and after):
        side = earlier if before else "the candidate"
        return f"Only {side} has costs, so cost was not compared." if before or after else None
    if not (gap := _trials_with_cost(old, new, earlier)):
        return None
    old_trials, new_trials = len(old.trials), len(new.trials)
    if_free = (sum(after) / new_trials) / (sum(before) / old_trials)
    mean_passes = at_most(sum(after) / len(after), sum(before) / len(before) * (1 + limit))
    if mean_passes and not at_most(if_free, 1 + limit):
        return f"{gap} If the others were free, cost rose {percent(if_free - 1)}."
    if len(after) / new_trials < 0.5 <= len(before) / old_trials:
        return f"{gap} Most of the candidate is unmeasured."
    return None


def _more_unpriced_calls(old: Figures, new: Figures, earlier: str) -> str | None:
    """An agent's calls vary in number, so a share that was already there may wobble."""
    (before, of_before), (after, of_after) = _unpriced_calls(old), _unpriced_calls(new)
    chance = chance_of_more(before.total(), of_before, after.total(), of_after)
    if after.keys() <= before.keys() and chance >= _MORE_UNPRICED_P:
        return None
    return (
        f"{after.total():,} of the candidate's {counted(of_after, 'model call')} have no cost "
        f"({', '.join(sorted(after))}), against {before.total():,} of {of_before:,} in {earlier}."
    )


def _unpriced_calls(figures: Figures) -> tuple[Counter[str], int]:
    """By model, and the number of all calls."""
    traces = [trial.calls for trial in figures.trials]
    unpriced = Counter(model for trace in traces for model in trace.unpriced)
    return unpriced, unpriced.total() + sum(len(trace.priced) for trace in traces)


def _trials_with_cost(old: Figures, new: Figures, earlier: str) -> str | None:
    counts = len(old.costs), len(old.trials), len(new.costs), len(new.trials)
    if counts[0] == counts[1] and counts[2] == counts[3]:
        return None
    return (
        f"{counts[0]:,} of {counts[1]:,} trials in {earlier} and "
        f"{counts[2]:,} of {counts[3]:,} in the candidate have a cost."
    )


def _required(statistic: str, limit: float) -> str:
    return f"{statistic} ≤ +{percent(limit)}"


def _switched_off() -> Row:
    return Row(threshold="off", required="off", note="Switched off in the policy.")


def _unmeasured(limit: float, statistic: str, review_item: ReviewItem) -> Row:
    return Row(
        threshold=limit,
        required=_required(statistic, limit),
        note=review_item.why,
        review_item=review_item,
    )


def _budget(
    c: Comparison, limit: float, statistic: str, rise: Rise, show: Callable[[float], str]
) -> Row:
    measure = c.candidate.figures.measure
    sampled, items = len(c.candidate.figures.by_item), len(c.candidate.reading.items)
    why = "A run logged no spans, so measured" if measure != c.policy.measure else "Measured"
    return Row(
        threshold=limit,
        required=_required(statistic, limit),
        observed={
            "baseline": rise.before,
            "candidate": rise.after,
            "increase": rise.increase,
            "measure": measure,
        },
        found=rise.in_words(show),
        passed=at_most(rise.after, rise.before * (1 + limit)),
        note=sentences(
            f"{why} by trace, judge included." if measure == "trace" else None,
            f"On a sample: {sampled:,} of {items:,} items." if sampled < items else None,
        ),
    )
