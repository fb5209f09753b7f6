"""The candidate's items, each paired with an earlier result: flips, flakiness and waivers."""

from collections.abc import Mapping, Sequence
from datetime import date

from msgspec import Struct

from opik_gate.addresses import item_id_in
from opik_gate.decision.comparability import same_model
from opik_gate.decision.confirm import PASSES_TO_CONFIRM
from opik_gate.decision.evidence import Evidence
from opik_gate.decision.items import Item
from opik_gate.decision.look_back import ItemHistory, flakiness_runs
from opik_gate.errors import Blocked
from opik_gate.policy.model import Policy

FAILURES_BEYOND_FLAKY = 5
_NO_PAST = ItemHistory()


class Pair(Struct, frozen=True, gc=False):
    # The item in the baseline or, if it fails there too, in the run where it last passed.
    # None if there is nothing to compare it with: it is new, or was edited.
    before: Item | None
    candidate: Item
    past: ItemHistory
    safety: bool
    must_pass: bool
    waived: bool
    compared: bool = False
    flaky: bool = False
    judge_flip: bool = False

    @property
    def id(self) -> str:
        return self.candidate.id

    @property
    def passed_before(self) -> bool:
        return self.before is not None and self.before.outcome == "passed"

    @property
    def passes(self) -> bool:
        return self.candidate.outcome == "passed"

    @property
    def regressed(self) -> bool:
        return self.compared and self.passed_before and not self.passes

    @property
    def fixed(self) -> bool:
        return self.compared and self.passes and not self.passed_before


class Comparison:
    """The one input of every criterion. Lists are in a fixed order: safety first, then by id."""

    def __init__(
        self, evidence: Evidence, policy: Policy, today: date, must_pass: Sequence[str] = ()
    ) -> None:
        self.evidence, self.policy, self.today = evidence, policy, today
        self.baseline, self.candidate = evidence.baseline, evidence.candidate
        items = self.candidate.reading.items.values()
        self._must_pass = check_named_items(must_pass, {i.id: i.source_trace_id for i in items})
        self._waived = {waiver.item for waiver in policy.waivers if today <= waiver.expires}
        self._flakiness_runs = {run.id for run in flakiness_runs(evidence.choice)}
        pairs = (self._pair(item) for item in items)
        self.pairs = sorted(pairs, key=lambda pair: (not pair.safety, pair.id))

        # Decided on both sides.
        self.compared = [pair for pair in self.pairs if pair.compared]
        self.judge_flips = [pair for pair in self.compared if pair.judge_flip]
        # Those of them that count in a pass rate.
        self.rated = [pair for pair in self.compared if not (pair.judge_flip or pair.waived)]
        # Those of them that can be a regression or a fix.
        counted = [p for p in self.rated if not p.flaky or policy.flaky_policy == "count"]
        self.regressions = [pair for pair in counted if pair.regressed]
        self.fixes = [pair for pair in counted if pair.fixed]
        self.safety_regressions = [p for p in self.compared if p.safety and p.regressed]
        self.must_pass_failures = [p for p in self.pairs if p.must_pass and not p.passes]
        self.flakiness_observable = bool(self._flakiness_runs) or any(
            len(pair.candidate.trials) > 1 for pair in self.pairs
        )

    @property
    def judge_validated(self) -> bool:
        earned_with = self.policy.judge_model
        sides = (self.baseline, self.candidate)
        models = (side.judge_model for side in sides if not side.reading.needed_no_model)
        same_judge = not earned_with or all(m and same_model(m, earned_with) for m in models)
        return self.policy.judge_validated and same_judge

    def pass_rates(self, pairs: Sequence[Pair]) -> tuple[float, float]:
        """Before, and in the candidate."""
        before = sum(pair.passed_before and not self.weighed_already(pair) for pair in pairs)
        return before / len(pairs), sum(pair.passes for pair in pairs) / len(pairs)

    def weighed_already(self, pair: Pair) -> bool:
        """Whether this regression was tolerated when the baseline passed the gate.

        It still counts as a regression, but it lowered the pass rate then and must not again.
        """
        if not (pair.regressed and self.evidence.choice.reason == "passed_gate"):
            return False
        in_baseline = self.baseline.reading.items.get(pair.id)
        return in_baseline is not None and in_baseline.failing

    def _pair(self, item: Item) -> Pair:
        tags, past = self.evidence.tags[item.id], self.evidence.pasts.get(item.id, _NO_PAST)
        safety = self.policy.is_safety(tags)
        must_pass = item.id in self._must_pass or self.policy.is_must_pass(tags)
        waived = item.id in self._waived and not (safety or must_pass)
        before = self._result_to_compare_with(item, past, safety)
        if before is None:
            return Pair(None, item, past, safety, must_pass, waived, flaky=item.passed_on_repeat)
        compared = before.decided and item.decided
        flipped = compared and before.outcome != item.outcome
        judge_flip = flipped and _only_judge_changed(before, item)
        flaky = self._flaky(before, item, past)
        return Pair(before, item, past, safety, must_pass, waived, compared, flaky, judge_flip)

    def _result_to_compare_with(self, item: Item, past: ItemHistory, safety: bool) -> Item | None:
        before = self.baseline.reading.items.get(item.id)
        if before and item.edit_since(before):
            before = None
        if past.last_pass is None or (before and before.passed):
            return before
        # It did not pass in the baseline, which may itself be a broken push, but it did earlier.
        if safety:  # rewording it, or changing the judge, must not be a way to break it
            return past.last_pass.item
        if item.id in self.evidence.passed_under_other_judge:
            return before
        return before if item.edit_since(past.last_pass.item) else past.last_pass.item

    def _flaky(self, before: Item, item: Item, past: ItemHistory) -> bool:
        if not item.failing:
            return before.mixed or item.mixed or item.passed_on_repeat
        if item.repeated:  # `run` repeated it, so it is flaky only if it went on to pass
            return item.count("passed") >= PASSES_TO_CONFIRM and len(item.first_trials) == 1
        if not item.count("failed") or _always_fails_now(item, past):
            return False
        of_one_code = [s.item for s in past.earlier_results if s.run.id in self._flakiness_runs]
        of_one_code.append(self.baseline.reading.items.get(item.id, before))
        same_test = [one for one in of_one_code if not item.edit_since(one)]
        passed = any(one.passed for one in same_test)
        failed = any(one.failing and one.count("failed") for one in same_test)
        return before.mixed or item.mixed or (passed and failed)


def check_named_items(named: Sequence[str], source_traces: Mapping[str, str | None]) -> set[str]:
    """The items that these ids name: each is an item's own, or that of the trace it came from."""
    found = set()
    for name in map(item_id_in, named):
        if not (items := {id_ for id_, trace in source_traces.items() if name in (id_, trace)}):
            raise Blocked(
                f"No item of the run has the id or the source trace '{name}'.",
                "Give the id that capture printed, and run the suite after capturing it.",
            )
        found |= items
    return found


def _always_fails_now(item: Item, past: ItemHistory) -> bool:
    newest_first = (item, *(result.item for result in past.earlier_results))
    trials = [t for one in newest_first for t in reversed(one.trials) if t.outcome != "unjudged"]
    return sum(trial.failed for trial in trials[:FAILURES_BEYOND_FLAKY]) == FAILURES_BEYOND_FLAKY


def _only_judge_changed(old: Item, new: Item) -> bool:
    failing = new if new.failing else old
    if failing.ways_of_failing & set(failing.trials[0].checks):  # code does not waver
        return False
    outputs = {trial.output for trial in old.trials}
    if None in outputs or outputs != {trial.output for trial in new.trials}:
        return False
    # Only if one output was judged both ways. Else the application just gave a bad one more often.
    judged = [t for t in old.trials + new.trials if t.outcome != "unjudged"]
    return len({(t.output, t.outcome) for t in judged}) > len({t.output for t in judged})
