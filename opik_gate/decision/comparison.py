"""The candidate's items, each held to its standing: flips, flakiness and waivers."""

from collections.abc import Mapping, Sequence
from datetime import date

from msgspec import Struct
from msgspec.structs import replace

from opik_gate.decision.items import PASSES_TO_CONFIRM, Item
from opik_gate.decision.runs import same_model
from opik_gate.decision.standings import MOST_FAILED_TRIALS, Standing, failed_trials_in_a_row
from opik_gate.decision.table import Table
from opik_gate.errors import Blocked
from opik_gate.policy.model import Policy
from opik_gate.text.addresses import item_id_in

_NEW = Standing()


class Pair(Struct, frozen=True, gc=False):
    candidate: Item
    safety: bool
    before: Item | None = None  # its last pass if it regressed, else the baseline's result
    passed_before: bool = False  # also true of an item captured with --guard: its trace passed
    standing: Standing = _NEW
    must_pass: bool = False
    waived: bool = False
    compared: bool = False
    flaky: bool = False
    judge_flip: bool = False

    @property
    def id(self) -> str:
        return self.candidate.id

    @property
    def new(self) -> bool:
        """Or edited: there is nothing to compare it with."""
        return self.before is None and not self.passed_before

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
        self, table: Table, policy: Policy, today: date, must_pass: Sequence[str] = ()
    ) -> None:
        self.table, self.policy, self.today = table, policy, today
        self.baseline, self.candidate = table.baseline, table.candidate
        items = self.candidate.reading.items.values()
        self._must_pass = check_named_items(must_pass, {i.id: i.source_trace_id for i in items})
        self._waived = {waiver.item for waiver in policy.waivers if today <= waiver.expires}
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
        baseline, history = table.choice.baseline, table.choice.history.runs
        reran = any(run.order < baseline.order and run.same_code(baseline) for run in history)
        self.flakiness_observable = reran or any(len(item.trials) > 1 for item in items)

    @property
    def judge_validated(self) -> bool:
        earned_with = self.policy.judge_model
        sides = (self.baseline, self.candidate)
        models = (side.judge_model for side in sides if not side.reading.needed_no_model)
        same_judge = not earned_with or all(m and same_model(m, earned_with) for m in models)
        return self.policy.judge_validated and same_judge

    def pass_rates(self, pairs: Sequence[Pair]) -> tuple[float, float]:
        """Before, and in the candidate."""
        before = sum(pair.passed_before and not self._tolerated(pair) for pair in pairs)
        return before / len(pairs), sum(pair.passes for pair in pairs) / len(pairs)

    def _tolerated(self, pair: Pair) -> bool:
        """Whether the baseline passed the gate with this regression, under max_regressions.

        It lowered the pass rate then and must not again. A flaky one does: nothing else counts it.
        """
        if not pair.regressed or pair.flaky or self.table.choice.reason != "passed_gate":
            return False
        in_baseline = self.baseline.reading.items.get(pair.id)
        return in_baseline is not None and in_baseline.failing

    def _pair(self, item: Item) -> Pair:
        items, last_pass = self.table.items, self.table.last_passes.get(item.id)
        standing, safety = items.standings.get(item.id, _NEW), item.id in items.safety
        before = self.baseline.reading.items.get(item.id)
        before = None if before and item.edit_since(before) else before
        passed_before = before is not None and before.passed
        if item.failing and self._failure_is_a_regression(item, standing, safety):
            before = last_pass.item if last_pass else before if passed_before else None
            passed_before = True
        must_pass = item.id in self._must_pass or self.policy.is_must_pass(items.tags[item.id])
        waived = item.id in self._waived and not (safety or must_pass)
        compared = item.decided and (passed_before or (before is not None and before.decided))
        pair = Pair(item, safety, before, passed_before, standing, must_pass, waived, compared)
        flipped = before and compared and passed_before != item.passed
        judge_flip = bool(before and flipped and _only_judge_changed(before, item))
        return replace(pair, flaky=self._flaky(pair), judge_flip=judge_flip)

    def _failure_is_a_regression(self, item: Item, standing: Standing, safety: bool) -> bool:
        """Whether this same test has passed on main since its last accepted failure."""
        if not standing.last_passed:
            guard = item.on_source_trace == "passes" and not self.table.choice.history.as_given
            return guard and not standing.accepted
        last_pass = self.table.last_passes.get(item.id)
        changed = item.test.edit_since(standing.passed_test) or (
            last_pass and last_pass.other_judge
        )
        return safety or not changed  # rewording must not be a way to break a safety item

    def _flaky(self, pair: Pair) -> bool:
        item, mixed = (
            pair.candidate,
            pair.candidate.mixed or bool(pair.before and pair.before.mixed),
        )
        if pair.new or not item.failing:
            return item.passed_on_repeat or (mixed and not pair.new)
        if item.repeated:  # `run` repeated it, so it is flaky only if it went on to pass
            return item.count("passed") >= PASSES_TO_CONFIRM and len(item.first_trials) == 1
        always_fails = failed_trials_in_a_row(pair.standing, item) == MOST_FAILED_TRIALS
        if always_fails or not item.count("failed"):
            return False
        last_pass = self.table.last_passes.get(item.id)
        tries = (
            [one for one in last_pass.tries_before if not item.edit_since(one)] if last_pass else []
        )
        return mixed or any(one.failing and one.count("failed") for one in tries)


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
