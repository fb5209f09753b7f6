"""Two runs, paired item by item: flips, flakiness, judge flips and waivers."""

from collections.abc import Sequence
from datetime import date

from msgspec import Struct

from opik_gate.decision.comparability import item_difference, same_model
from opik_gate.decision.runs import Figures, Item, Reading
from opik_gate.policy.model import Policy


class Side(Struct, frozen=True):
    reading: Reading
    figures: Figures
    judge_model: str | None = None


class Pair(Struct, frozen=True, gc=False):
    """One item in both runs. The baseline is None for an item that the suite gained since."""

    baseline: Item | None
    candidate: Item
    safety: bool
    must_pass: bool
    compared: bool
    flaky: bool
    judge_flip: bool
    waived: bool

    @property
    def id(self) -> str:
        return self.candidate.id

    @property
    def passed_before(self) -> bool:
        return self.baseline is not None and self.baseline.outcome == "passed"

    @property
    def passes(self) -> bool:
        return self.candidate.outcome == "passed"

    @property
    def regressed(self) -> bool:
        return self.compared and self.passed_before and not self.passes

    @property
    def crashes_unscored(self) -> bool:
        old, new = self.baseline, self.candidate
        return new.outcome == "unscored" and new.crashed and old is not None and not old.crashed

    @property
    def fixed(self) -> bool:
        return self.compared and self.passes and not self.passed_before


class Comparison:
    """The one input of every criterion. Lists are in a fixed order: safety first, then by id."""

    def __init__(
        self, baseline: Side, candidate: Side, older: Sequence[Reading], policy: Policy, today: date
    ) -> None:
        self.baseline, self.candidate, self.policy, self.today = baseline, candidate, policy, today
        self._older = older
        self._waived = {waiver.item for waiver in policy.waivers if today <= waiver.expires}
        pairs = (self._pair(item) for item in candidate.reading.items.values())
        self.pairs = sorted(pairs, key=lambda pair: (not pair.safety, pair.id))

        self.compared = [pair for pair in self.pairs if pair.compared]
        self.judge_flips = [pair for pair in self.compared if pair.judge_flip]
        self.rated = [pair for pair in self.compared if not (pair.judge_flip or pair.waived)]
        counted = [p for p in self.rated if not p.flaky or policy.flaky_policy == "count"]
        self.regressions = [pair for pair in counted if pair.regressed]
        self.fixes = [pair for pair in counted if pair.fixed]
        self.safety_regressions = [p for p in self.compared if p.safety and p.regressed]
        self.must_pass_failures = [p for p in self.pairs if p.must_pass and not p.passes]
        self.flakiness_observable = bool(older) or any(
            len(pair.candidate.trials) > 1 for pair in self.pairs
        )

    @property
    def judge_validated(self) -> bool:
        earned_with = self.policy.judge_model
        models = (self.baseline.judge_model, self.candidate.judge_model)
        same_judge = not earned_with or all(m and same_model(m, earned_with) for m in models)
        return self.policy.judge_validated and same_judge

    def _pair(self, new: Item) -> Pair:
        old = self.baseline.reading.items.get(new.id)
        tags = new.tags | old.tags if old else new.tags  # untagging an item must not unprotect it
        safety = not tags.isdisjoint(self.policy.safety_tags)
        must_pass = not tags.isdisjoint(self.policy.must_pass_tags)
        if old is None:
            return Pair(None, new, safety, must_pass, False, False, False, False)
        compared = old.decided and new.decided
        return Pair(
            baseline=old,
            candidate=new,
            safety=safety,
            must_pass=must_pass,
            compared=compared,
            flaky=bool(new.assertions) and (old.mixed or new.mixed or self._flipped_before(old)),
            judge_flip=compared and old.outcome != new.outcome and _only_judge_changed(old, new),
            waived=new.id in self._waived and not (safety or must_pass),
        )

    def _flipped_before(self, baseline: Item) -> bool:
        if not self._older:
            return False
        past = (reading.items.get(baseline.id) for reading in self._older)
        outcomes = {
            item.outcome
            for item in (baseline, *past)
            if item
            and len(item.trials) >= item.runs_per_item
            and not item_difference(item, baseline)
        }
        return {"passed", "failed"} <= outcomes


def _only_judge_changed(old: Item, new: Item) -> bool:
    outputs = {trial.output for trial in old.trials}
    if None in outputs or outputs != {trial.output for trial in new.trials}:
        return False
    # The same answers in other proportions, each judged alike, are the application's doing.
    judged = [t for t in old.trials + new.trials if t.outcome != "unjudged"]
    return len({(t.output, t.outcome) for t in judged}) > len({t.output for t in judged})


def pass_rates(pairs: Sequence[Pair]) -> tuple[float, float]:
    """The baseline's and the candidate's."""
    before = sum(pair.passed_before for pair in pairs)
    return before / len(pairs), sum(pair.passes for pair in pairs) / len(pairs)
