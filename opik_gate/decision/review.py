"""The items that a person has to look at before the candidate can ship."""

from collections.abc import Iterator

from opik_gate.decision.comparison import Comparison, Pair
from opik_gate.decision.result import ReviewItem, WaiverUsed

JUDGE_FLIP = "Same output, different verdict from the judge."


def items_to_review(c: Comparison) -> Iterator[ReviewItem]:
    expired = {waiver.item for waiver in c.policy.waivers if waiver.expires < c.today}
    for pair in c.pairs:
        if why := _doubt(pair, pair.id in expired and not pair.waived):
            yield ReviewItem(pair.id, why)


def _doubt(pair: Pair, waiver_expired: bool) -> str | None:
    old, new = pair.baseline, pair.candidate
    if pair.judge_flip and old:
        return (
            f"{JUDGE_FLIP} Baseline {old.outcome}: {old.telling_trial.reason} "
            f"Candidate {new.outcome}: {new.telling_trial.reason}"
        )
    if pair.passes:
        return None
    if new.outcome == "unscored":
        newly_crashes = new.crashed and old is not None and not old.crashed
        return "It has no assertions, but the application now crashes." if newly_crashes else None
    if new.outcome == "undecided":
        return "The judge left it undecided in the candidate."
    if old is None:
        return "It is a new safety item, and it fails." if pair.safety else None
    if old.outcome == "undecided":
        return "It fails, and the judge left it undecided in the baseline."
    # The nightly's baseline has absorbed the waived failure by now, so nothing else would object.
    if waiver_expired and not pair.regressed:
        return "Its waiver has expired, and it still fails."
    return None


def waivers_used(c: Comparison) -> list[WaiverUsed]:
    waived = {pair.id for pair in c.pairs if pair.waived or pair.baseline is None}
    return [
        WaiverUsed(
            waiver.item,
            waiver.reason,
            waiver.owner,
            waiver.expires.isoformat(),
            "not_in_suite"
            if waiver.item not in c.candidate.reading.items
            else "expired"
            if waiver.expires < c.today
            else "active"
            if waiver.item in waived
            else "refused_safety",
        )
        for waiver in c.policy.waivers
    ]
