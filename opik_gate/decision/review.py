"""The items that a person has to look at before the candidate can ship."""

from collections.abc import Iterator

from opik_gate.decision.comparison import Comparison, Pair
from opik_gate.opik_api.links import Links
from opik_gate.policy.model import Waiver
from opik_gate.verifying.result import ReviewItem, WaiverState, WaiverUsed

JUDGE_FLIP = "Same output, different verdict from the judge."


def items_to_review(c: Comparison, links: Links) -> Iterator[ReviewItem]:
    expired = {waiver.item for waiver in c.policy.waivers if waiver.expires < c.today}
    for pair in c.pairs:
        if why := _doubt(pair, pair.id in expired and not pair.waived):
            trace_id = pair.candidate.telling_trial.trace_id
            url = links.trace(c.candidate.reading.run.project_id, trace_id)
            yield ReviewItem(pair.id, why, pair.candidate.input, url)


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
        return "It has no assertions, but now crashes." if pair.crashes_unscored else None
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
    protected = {pair.id for pair in c.pairs if pair.safety or pair.must_pass}

    def state(waiver: Waiver) -> WaiverState:
        if waiver.item not in c.candidate.reading.items:
            return "not_in_suite"
        if waiver.expires < c.today:
            return "expired"
        return "refused_safety" if waiver.item in protected else "active"

    return [WaiverUsed(w.item, w.reason, w.owner, w.expires, state(w)) for w in c.policy.waivers]
