"""What to do about a verdict."""

import shlex
from datetime import timedelta

from opik_gate.decision.comparison import Comparison
from opik_gate.decision.runs import Suite
from opik_gate.decision.verdict import GATES, Verdict
from opik_gate.loading.comparability import FIX_THE_JUDGE
from opik_gate.loading.forgiveness import offer_to_accept
from opik_gate.text.wording import counted
from opik_gate.verifying.result import Result, Step

_MOST_TO_WAIVE = 5
_USUAL_WAIVER = timedelta(days=14)


def next_step(result: Result, verdict: Verdict, suite: Suite) -> Step:
    if result.status == "ship" and (failing := result.failing_as_before):
        return Step(
            f"Merge only if this change was not meant to fix the {counted(failing, 'item')} that "
            "did not pass. Name an item with --must-pass to hold a fix until it works."
        )
    if result.status == "ship":
        return Step("Merge or release it, and watch these assertions in production.")
    if result.status == "hold":
        return _after_a_hold(result)
    if result.status == "insufficient_evidence":
        return Step(_for_more_evidence(verdict.comparison))
    if verdict.review_items:
        return _for_a_review(result, verdict)
    return Step(
        "Check the judge's linked decisions, then earn judge_validated with "
        f"`opik-gate check-judge {shlex.quote(suite.name)}`."
    )


def ways_out(verdict: Verdict) -> list[str]:
    """The commands that end a hold without a fix."""
    c = verdict.comparison
    if verdict.status != "hold" or c.must_pass_failures:
        return []
    ways = []
    if items := [pair.id for pair in c.regressions if not pair.safety][:_MOST_TO_WAIVE]:
        options = f'--reason "..." --owner "..." --until {c.today + _USUAL_WAIVER}'
        which = counted(len(items), "regression")
        ways.append(f"To waive {which} for now: `opik-gate waive {' '.join(items)} {options}`")
    return [*ways, f"To accept this run: {_offer(c)}."]


def _after_a_hold(result: Result) -> Step:
    gates = [name for name in result.failed if name in GATES]
    if unsafe := [case for case in result.regressions if case.safety]:
        return Step("Open the safety item", unsafe[0].url)
    if result.must_pass_failures:
        return Step("Fix it and run again. The must-pass item", result.must_pass_failures[0].url)
    if result.regressions and gates[0] in ("regressions", "pass_rate", "subgroups"):
        return Step("Open the first regression", result.regressions[0].url)
    return Step(f"Look at why {gates[0]} failed, with the runs side by side", result.compare_url)


def _for_more_evidence(c: Comparison) -> str:
    """The smallest thing that would do."""
    undecided = sum(pair.candidate.outcome == "undecided" for pair in c.pairs)
    unscored = sum(pair.candidate.outcome == "unscored" for pair in c.pairs)
    decided, least = len(c.pairs) - undecided - unscored, c.policy.min_items
    if decided >= least:
        lacking = f"The baseline has no result for {counted(decided - len(c.compared), 'item')}."
        return f"{lacking} Make this run the baseline: {_offer(c)}."
    if decided + undecided >= least:
        return f"The judge left {counted(undecided, 'item')} undecided. {FIX_THE_JUDGE}"
    if len(c.pairs) >= least:
        return f"Give assertions to the {counted(unscored, 'item')} without any, and run it again."
    more = counted(least - decided - undecided, "more case")
    return f"Capture {more} with `opik-gate capture`, or lower min_items."


def _for_a_review(result: Result, verdict: Verdict) -> Step:
    c, review_item, url = verdict.comparison, verdict.review_items[0], result.review_items[0].url
    remedy = review_item.remedy or f"If that is as it should be, {_offer(c)}."
    if c.table.choice.reason == "named" and not review_item.remedy:
        remedy = "If that is as it should be, verify the suite by name, which reads its history."
    if review_item.item_id is None:
        return Step(f"Look into this first: {review_item.why} {remedy}")
    return Step(f"Review item {review_item.item_id}. {remedy} Open it", url)


def _offer(c: Comparison) -> str:
    return offer_to_accept(c.candidate.reading, {pair.id for pair in c.pairs if pair.safety})
