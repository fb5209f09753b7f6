"""The latency and cost criteria. A zero or missing figure is never data."""

from collections.abc import Callable
from statistics import fmean

from opik_gate.decision.comparison import Comparison
from opik_gate.decision.rows import Row, at_most, counted, percent, sentences
from opik_gate.decision.stats import p90

_FOREVER_MS = 1e15


def latency(c: Comparison) -> Row:
    limit, noise = c.policy.latency_p90_max_increase, c.policy.latency_noise_ms
    if limit is False:
        return _switched_off()
    old, new = _known(c.baseline.figures.latencies), _known(c.candidate.figures.latencies)
    if not (old and new):
        side = (
            "The candidate has no" if old else "The baseline has no" if new else "Neither run has"
        )
        return _unmeasured(limit, "p90", f"{side} durations, so latency was not compared.")

    before, after = p90(old), p90(new)
    row = _budget(c, limit, "p90", before, after, lambda ms: f"{ms:,.{0 if ms >= 100 else 1}f} ms")
    ceiling = max(before * (1 + limit), before + noise)
    if not row.passed and at_most(after, ceiling):
        row.passed = True
        row.note = sentences(f"The rise is within latency_noise_ms ({noise:g}).", row.note)
    if missing := len(c.candidate.figures.latencies) - len(new):
        gap = f"The candidate has no duration for {counted(missing, 'trial')}"
        row.note = sentences(row.note, f"{gap}.")
        if row.passed and not at_most(p90(new + [_FOREVER_MS] * missing), ceiling):
            row.review = f"{gap}, enough to hide a slower p90."
    return row


def cost(c: Comparison) -> Row:
    limit, baseline, candidate = (
        c.policy.cost_per_item_max_increase,
        c.baseline.figures,
        c.candidate.figures,
    )
    if limit is False:
        return _switched_off()
    old, new = _known(baseline.costs), _known(candidate.costs)
    if unpriced := ", ".join(sorted(candidate.unpriced_models - baseline.models)):
        why = f"The candidate calls {unpriced}, which is unpriced and which the baseline did not."
        return _unmeasured(limit, "mean", why)
    if not (old or new):
        return Row(threshold=limit, required=_required("mean", limit), note="no cost data")
    if not (old and new):
        side = "baseline" if old else "candidate"
        return _unmeasured(limit, "mean", f"Only the {side} has costs, so cost was not compared.")

    row = _budget(c, limit, "mean", fmean(old), fmean(new), lambda usd: f"${usd:.3g}")
    if len(old) < len(baseline.costs) or len(new) < len(candidate.costs):
        gap = (
            f"{len(old)} of {len(baseline.costs)} baseline trials and "
            f"{len(new)} of {len(candidate.costs)} candidate trials have a cost."
        )
        row.note = sentences(row.note, gap)
        before, after = sum(old) / len(baseline.costs), sum(new) / len(candidate.costs)
        if row.passed and not at_most(after, before * (1 + limit)):
            row.review = f"{gap} If the others were free, cost rose {percent(after / before - 1)}."
        elif len(new) / len(candidate.costs) < 0.5 <= len(old) / len(baseline.costs):
            row.review = f"{gap} Most of the candidate is unmeasured."
    return row


def _known(figures: list[float | None]) -> list[float]:
    return [figure for figure in figures if figure]


def _required(statistic: str, limit: float) -> str:
    return f"{statistic} ≤ +{percent(limit)}"


def _switched_off() -> Row:
    return Row(threshold="off", required="off", note="Switched off in the policy.")


def _unmeasured(limit: float, statistic: str, why: str) -> Row:
    return Row(threshold=limit, required=_required(statistic, limit), note=why, review=why)


def _budget(
    c: Comparison,
    limit: float,
    statistic: str,
    before: float,
    after: float,
    show: Callable[[float], str],
) -> Row:
    measure, increase = c.candidate.figures.measure, after / before - 1
    why = "A run logged no spans, so measured" if measure != c.policy.measure else "Measured"
    return Row(
        threshold=limit,
        required=_required(statistic, limit),
        observed={"baseline": before, "candidate": after, "increase": increase, "measure": measure},
        found=f"{show(before)} → {show(after)} ({increase:+.1%})",
        passed=at_most(after, before * (1 + limit)),
        note=f"{why} by trace, judge included." if measure == "trace" else "",
    )
