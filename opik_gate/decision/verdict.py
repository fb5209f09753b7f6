"""From a suite's runs to a verdict.

`choose_runs` picks the candidate, its history and the baseline. `gather` asks for the evidence,
`Comparison` pairs the items, and `decide` applies the ten criteria and collects the review items.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import takewhile
from typing import Literal

from msgspec import Struct

from opik_gate.decision.baseline import check_age, choose_runs
from opik_gate.decision.comparison import Comparison
from opik_gate.decision.creep import creep
from opik_gate.decision.criteria import CRITERIA
from opik_gate.decision.evidence import Evidence, gather
from opik_gate.decision.review import review_items_about_items, review_items_about_the_run
from opik_gate.decision.rows import ReviewItem, Row
from opik_gate.decision.runs import Run
from opik_gate.decision.source import Source
from opik_gate.policy.model import Policy

Status = Literal["hold", "insufficient_evidence", "needs_review", "ship"]
GATES = frozenset(rule.__name__ for rule, verdict in CRITERIA.items() if verdict == "hold")


class Verdict(Struct, frozen=True):
    status: Status
    rows: dict[str, Row]
    review_items: list[ReviewItem]
    comparison: Comparison

    @property
    def passed_gate(self) -> bool:
        """Whether the candidate is fit to be the next baseline."""
        if self.status == "hold":
            return False
        if any(one.item_id is None or one.lasting for one in self.review_items):
            return False
        # With too few items decided, every later run would have too few to compare.
        undecided = any(pair.candidate.outcome == "undecided" for pair in self.comparison.pairs)
        return not (undecided and self.status == "insufficient_evidence")

    @property
    def since(self) -> datetime:
        """When the first run with this verdict was made, as far as the history shows."""
        choice = self.comparison.evidence.choice
        alike = takewhile(lambda r: r.verdict and r.verdict.status == self.status, choice.history)
        runs = [choice.candidate, *alike]
        if self.status == "hold":
            held = self.comparison.regressions + self.comparison.safety_regressions
            runs += [pair.past.failing_since for pair in held if pair.past.failing_since]
        return min(run.created_at for run in runs)

    @property
    def failures_known(self) -> bool:
        """Whether the history shows that no failing item used to pass."""
        c = self.comparison
        if c.evidence.choice.reason == "named":  # no history was read
            return False
        used_to_pass = any(pair.past.last_pass or pair.regressed for pair in c.pairs)
        return not used_to_pass and all(pair.past.complete for pair in c.pairs)


def verdict_on(
    runs: Sequence[Run], policy: Policy, source: Source, now: datetime, main_only: bool = False
) -> Verdict:
    choice = choose_runs(runs, policy, source, main_only=main_only)
    check_age(choice.candidate, policy, now)
    return decide(gather(choice, policy, source), policy, now)


def decide(
    evidence: Evidence, policy: Policy, now: datetime, must_pass: Sequence[str] = ()
) -> Verdict:
    c = Comparison(evidence, policy, now.astimezone(UTC).date(), must_pass)
    rows = {criterion: criterion(c) for criterion in CRITERIA}
    review_items = [
        *review_items_about_the_run(c),
        *(row.review_item for row in rows.values() if row.review_item),
        *creep(c),
        *review_items_about_items(c),
    ]
    failures = {CRITERIA[criterion] for criterion, row in rows.items() if row.passed is False}
    status: Status
    if "hold" in failures:
        status = "hold"
    elif "insufficient_evidence" in failures:
        status = "insufficient_evidence"
    elif failures or review_items:
        status = "needs_review"
    else:
        status = "ship"
    return Verdict(status, {rule.__name__: row for rule, row in rows.items()}, review_items, c)
