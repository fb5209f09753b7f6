"""From a table to a verdict: the ten criteria, and then the review items."""

from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import takewhile
from typing import Literal

from msgspec import Struct

from opik_gate.decision.comparison import Comparison
from opik_gate.decision.creep import creep
from opik_gate.decision.criteria import CRITERIA
from opik_gate.decision.review import review_items_about_items, review_items_about_the_run
from opik_gate.decision.rows import ReviewItem, Row
from opik_gate.decision.runs import HeldRun, RecordedVerdict
from opik_gate.decision.table import Table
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
        if any(one.item_id is None for one in self.review_items):
            return False
        # With too few items decided, every later run would have too few to compare.
        undecided = any(pair.candidate.outcome == "undecided" for pair in self.comparison.pairs)
        return not (undecided and self.status == "insufficient_evidence")

    @property
    def recorded(self) -> RecordedVerdict:
        table = self.comparison.table
        baseline_id, checkpoint = table.choice.baseline.id, table.items.checkpoint
        return RecordedVerdict(self.status, baseline_id, self.passed_gate, None, checkpoint)

    @property
    def hold_of_main(self) -> HeldRun | None:
        choice = self.comparison.table.choice
        if self.status != "hold" or not choice.history.speaks_for_main or choice.history.as_given:
            return None
        run = choice.candidate
        return HeldRun(run.id, min(run.origin.committed_at or 0, int(run.created_at.timestamp())))

    @property
    def since(self) -> datetime:
        """When the first run with this verdict was made, as far as the history shows."""
        choice = self.comparison.table.choice
        earlier = choice.history.since_accepted
        alike = takewhile(lambda run: run.verdict and run.verdict.status == self.status, earlier)
        held = self.comparison.regressions + self.comparison.safety_regressions
        broke = {pair.standing.failing_since for pair in held if self.status == "hold"}
        runs = [choice.candidate, *alike, *(run for run in choice.history.runs if run.id in broke)]
        return min(run.created_at for run in runs)


def decide(table: Table, policy: Policy, now: datetime, must_pass: Sequence[str] = ()) -> Verdict:
    c = Comparison(table, policy, now.astimezone(UTC).date(), must_pass)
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
