"""The ten criteria. To add one, write a function and give it a place in `CRITERIA`."""

from collections import defaultdict
from collections.abc import Callable
from typing import Literal

from opik_gate.decision.budgets import cost, latency
from opik_gate.decision.comparison import Comparison, Pair
from opik_gate.decision.rows import ReviewItem, Row, at_most
from opik_gate.decision.stats import paired_interval, sign_test
from opik_gate.text.wording import counted, percent, sentences

# With five flips, even five to none gives p > 0.05.
_FEWEST_FLIPS_FOR_A_TREND = 6


def min_items(c: Comparison) -> Row:
    count, least = len(c.compared), c.policy.min_items
    unscored = sum(pair.candidate.outcome == "unscored" for pair in c.pairs)
    new = sum(pair.new and pair.candidate.outcome != "unscored" for pair in c.pairs)
    left_out = {
        "without assertions": unscored,
        "new or edited": new,
        "undecided": len(c.pairs) - count - unscored - new,
    }
    reasons = ", ".join(f"{number} {why}" for why, number in left_out.items() if number)
    return Row(
        threshold=least,
        required=f"≥ {least}",
        observed=count,
        found=f"{count:,} compared",
        passed=count >= least,
        note=reasons and f"Not compared: {reasons}.",
    )


def regressions(c: Comparison) -> Row:
    count, most = len(c.regressions), c.policy.max_regressions
    flaky = sum(pair.regressed for pair in c.rated) - count
    waived = sum(pair.regressed and pair.waived for pair in c.compared)
    unobservable = "One trial cannot tell noise: use opik-gate run, or runs_per_item: 3."
    return Row(
        threshold=most,
        required=f"≤ {most}",
        observed=count,
        found=f"{count:,}",
        passed=count <= most,
        note=sentences(
            unobservable if count and not c.flakiness_observable else None,
            f"{counted(flaky, 'flaky regression')} excluded." if flaky else None,
            f"{counted(waived, 'regression')} waived." if waived else None,
        ),
    )


def safety(c: Comparison) -> Row:
    failures = {pair.id for pair in c.safety_regressions + c.must_pass_failures}
    tagged = sum(pair.safety or pair.must_pass for pair in c.pairs)
    unchecked = sum(p.safety and not (p.compared or p.must_pass) for p in c.pairs)
    must = len(c.must_pass_failures)
    others = sum(p.safety and p.candidate.failing and p.id not in failures for p in c.pairs)
    kind = "safety or must-pass" if any(pair.must_pass for pair in c.pairs) else "tagged"
    found = f"{len(failures):,} of {tagged - unchecked:,} {kind} failed"
    if others:  # or it would read as if no safety item failed
        found = f"{len(failures):,} regressed, {others:,} more failing"
    return Row(
        threshold=0,
        required="0",
        observed=len(failures),
        found=found,
        passed=not failures,
        note=sentences(
            f"{counted(must, 'must-pass item')} did not pass." if must else None,
            f"{counted(unchecked, 'safety item')} could not be compared." if unchecked else None,
            None if tagged else "No item has a safety tag.",
        ),
    )


def pass_rate(c: Comparison) -> Row:
    rule = c.policy.pass_rate
    required = _not_below(c) if isinstance(rule, str) else f"≥ {percent(rule)}"
    row = Row(threshold=rule, required=required)
    if not any(pair.passes for pair in c.rated):
        why = "No compared item passes."
        row.review_item = ReviewItem(why, remedy="Fix the application, or the assertions.")
    if not c.rated:
        row.note = "No item counts towards a pass rate."
        return row
    before, after = c.pass_rates(c.rated)
    row.observed = {"baseline": before, "candidate": after}
    row.found = f"{percent(before)} → {percent(after)}"
    row.passed = _held_up(c, before, after) if isinstance(rule, str) else at_most(rule, after)
    left_out = len(c.compared) - len(c.rated)
    in_baseline = (c.baseline.reading.items.get(pair.id) for pair in c.rated if pair.regressed)
    older = sum(not (item and item.passed) for item in in_baseline)
    row.note = sentences(
        f"Without {counted(left_out, 'item')} waived or flipped by the judge."
        if left_out
        else None,
        f"{counted(older, 'regression')} passed before the baseline." if older else None,
    )
    return row


def subgroups(c: Comparison) -> Row:
    key = c.policy.subgroup_key
    if key is None:
        return Row(threshold=None, required="", note="No subgroup_key is set.")
    row = Row(threshold=key, required=_not_below(c))
    if all(pair.candidate.subgroup is None for pair in c.pairs):
        row.note = f"No item has the subgroup_key '{key}'."
        row.review_item = ReviewItem(row.note, remedy="Correct subgroup_key in the policy.")
        return row
    groups: dict[str, list[Pair]] = defaultdict(list)
    for pair in c.rated:
        value = pair.candidate.subgroup
        groups["(none)" if value is None else value].append(pair)
    rates = {value: c.pass_rates(pairs) for value, pairs in sorted(groups.items())}
    fell = [
        f"{value} {percent(before)} → {percent(after)}"
        for value, (before, after) in rates.items()
        if not _held_up(c, before, after)
    ]
    row.observed = {value: {"baseline": b, "candidate": a} for value, (b, a) in rates.items()}
    row.found = f"{len(fell)} of {len(rates)} fell"
    row.passed = not fell
    row.note = "; ".join(fell[:5]) + (f"; and {len(fell) - 5} more" if fell[5:] else "")
    return row


def evidence_strength(c: Comparison) -> Row:
    fixes, losses = len(c.fixes), len(c.regressions)
    p = sign_test(fixes, losses)
    interval, in_words = None, None
    if c.rated:
        ups, downs = sum(x.fixed for x in c.rated), sum(x.regressed for x in c.rated)
        low, high = interval = list(paired_interval(ups, downs, len(c.rated)))
        in_words = _interval_in_words(low, high)
    few = fixes + losses < _FEWEST_FLIPS_FOR_A_TREND
    return Row(
        threshold=None,
        required="never gates",
        observed={"fixes": fixes, "regressions": losses, "sign_test_p": p, "interval": interval},
        found=f"{fixes:,} fixed, {losses:,} regressed, p = {p:.2g}",
        passed=True,
        note=sentences(
            "Too few flips to show a trend in the pass rate." if few else None, in_words
        ),
    )


def judge(c: Comparison) -> Row:
    if c.candidate.reading.needed_no_model:
        found, note = "no model", "Code decided every assertion."
        return Row(
            threshold=True, required="validated", observed=True, found=found, passed=True, note=note
        )
    models = {"baseline": c.baseline.judge_model, "candidate": c.candidate.judge_model}
    if c.baseline.reading.needed_no_model:
        del models["baseline"]
    unknown = " and the ".join(side for side, model in models.items() if not model)
    other_judge = c.policy.judge_validated and not c.judge_validated
    return Row(
        threshold=True,
        required="validated",
        observed=c.judge_validated,
        found="validated" if c.judge_validated else "not validated",
        passed=c.judge_validated,
        note=sentences(
            f"The judge model of the {unknown} is unknown."
            if unknown
            else f"Judged by {c.candidate.judge_model}.",
            f"It was validated with {c.policy.judge_model}." if other_judge else None,
        ),
    )


def attribution(c: Comparison) -> Row:
    flips = len(c.judge_flips)
    found = counted(flips, "judge flip")
    return Row(threshold=0, required="0", observed=flips, found=found, passed=not flips)


OnFailure = Literal["hold", "insufficient_evidence", "needs_review"]

# In report order, each with the verdict that its failure leads to.
CRITERIA: dict[Callable[[Comparison], Row], OnFailure | None] = {
    min_items: "insufficient_evidence",
    regressions: "hold",
    safety: "hold",
    pass_rate: "hold",
    subgroups: "hold",
    latency: "hold",
    cost: "hold",
    evidence_strength: None,
    judge: "needs_review",
    attribution: "needs_review",
}


def _held_up(c: Comparison, before: float, after: float) -> bool:
    return at_most(before, after + c.policy.pass_rate_tolerance)


def _not_below(c: Comparison) -> str:
    tolerance = c.policy.pass_rate_tolerance
    return "≥ baseline" + (f" - {_points(tolerance)} points" if tolerance else "")


def _points(change: float) -> str:
    return f"{abs(change) * 100:.{0 if abs(change) >= 0.1 else 1}f}"


def _interval_in_words(low: float, high: float) -> str:
    if low > 0:
        claim = f"shows a gain of at least {_points(low)} points"
    elif high < 0:
        claim = f"shows a drop of at least {_points(high)} points"
    else:
        claim = f"cannot rule out a drop of {_points(low)} points"
    return f"The data {claim} (95% interval {low * 100:+.1f} to {high * 100:+.1f})."
