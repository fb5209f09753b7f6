"""From a comparison to a verdict and its one next step."""

import shlex
from collections.abc import Sequence
from itertools import chain, zip_longest

from msgspec.structs import astuple

from opik_gate.decision import review
from opik_gate.decision.choice import FIX_THE_JUDGE, Choice, accept_step
from opik_gate.decision.comparison import Comparison, Pair, Side, pass_rates
from opik_gate.decision.criteria import CRITERIA
from opik_gate.decision.rows import Row, counted
from opik_gate.decision.runs import Item, Suite
from opik_gate.decision.stats import sign_test
from opik_gate.opik_api.links import Links
from opik_gate.verifying.result import (
    WORST_FIRST,
    Case,
    Criterion,
    Decision,
    Evidence,
    Flaky,
    PolicyUsed,
    Result,
    ReviewItem,
    RunSummary,
    Status,
    SuiteUsed,
)

JUDGE_SAMPLE_SIZE = 5
GATES = frozenset(rule.__name__ for rule, verdict in CRITERIA.items() if verdict == "hold")


def decide(c: Comparison, choice: Choice, suite: Suite, policy: PolicyUsed, links: Links) -> Result:
    rows = {criterion: criterion(c) for criterion in CRITERIA}
    doubts = [*choice.doubts, *_partial_run(c), *(r.review for r in rows.values() if r.review)]
    review_items = [*(ReviewItem(None, why) for why in doubts), *review.items_to_review(c, links)]

    verdicts = {CRITERIA[criterion] for criterion, row in rows.items() if row.passed is False}
    if review_items:
        verdicts.add("needs_review")
    status: Status = next(s for s in WORST_FIRST if s in verdicts) if verdicts else "ship"

    def cases(pairs: Sequence[Pair]) -> list[Case]:
        return [_case(pair, links, choice.candidate.project_id) for pair in pairs]

    def decisions(pairs: Sequence[Pair]) -> list[Decision]:
        return [
            Decision(*astuple(case), pair.candidate.outcome)  # type: ignore[call-arg]
            for case, pair in zip(cases(pairs), pairs, strict=True)
        ]

    before, after = pass_rates(c.compared) if c.compared else (None, None)
    fixes, losses = len(c.fixes), len(c.regressions)
    result = Result(
        status=status,
        policy=policy,
        suite=SuiteUsed(suite.name, suite.id, choice.candidate.version),
        baseline=_summary(c.baseline, before, links),
        candidate=_summary(c.candidate, after, links),
        criteria=[_criterion(criterion.__name__, row) for criterion, row in rows.items()],
        regressions=cases(c.safety_regressions + [p for p in c.regressions if not p.safety]),
        must_pass_failures=cases(c.must_pass_failures),
        still_failing=cases([p for p in c.compared if not (p.passes or p.passed_before)]),
        flaky=_flaky(c) if c.flakiness_observable else "not_evaluated",
        review_items=review_items,
        judge_sample=[] if c.judge_validated else decisions(_judge_sample(c)),
        new_items=decisions([pair for pair in c.pairs if pair.baseline is None]),
        waivers=review.waivers_used(c),
        skipped_runs=choice.skipped,
        evidence=Evidence(len(c.compared), fixes, losses, sign_test(fixes, losses)),
        notes=[choice.standing.why] if choice.standing else [],
        compare_url=links.runs(choice.baseline, choice.candidate),
        next_step="",
    )
    result.next_step = _next_step(result, c, choice, suite)
    return result


def _partial_run(c: Comparison) -> list[str]:
    run = c.candidate.reading
    if not run.not_run:
        return []
    total = len(run.items) + len(run.not_run)
    return [f"Both runs cover only {len(run.items)} of the suite's {total} items."]


def _criterion(name: str, row: Row) -> Criterion:
    return Criterion(
        name=name,
        threshold=row.threshold,
        observed=row.observed,
        passed=row.passed is not False,
        evaluated=row.passed is not None,
        note=row.note,
        required=row.required,
        found=row.found,
    )


def _summary(side: Side, pass_rate: float | None, links: Links) -> RunSummary:
    run = side.reading.run
    items = len(side.reading.items)
    return RunSummary(run.id, run.name, links.runs(run), items, pass_rate, run.created_at)


def _case(pair: Pair, links: Links, project_id: str | None) -> Case:
    item, trial = pair.candidate, pair.candidate.telling_trial
    no_result = {"crashed": "The application crashed.", "unjudged": "It was not judged."}
    return Case(
        dataset_item_id=item.id,
        input=item.input,
        assertion=trial.assertion or min(item.assertions, default=""),
        reason=no_result.get(trial.outcome, trial.reason),
        trace_url=links.trace(project_id, trial.trace_id),
        safety=pair.safety,
        flaky=pair.flaky,
    )


def _flaky(c: Comparison) -> list[Flaky]:
    def tally(item: Item) -> str:
        return f"{item.passed_trials}/{len(item.trials)}"

    flaky = sorted((pair for pair in c.pairs if pair.flaky), key=lambda pair: not pair.regressed)
    return [Flaky(p.id, tally(p.baseline), tally(p.candidate)) for p in flaky if p.baseline]


def _judge_sample(c: Comparison) -> list[Pair]:
    """Failures and passes in turn: a judge can err either way."""
    judged = [pair for pair in c.pairs if pair.candidate.decided and not pair.candidate.crashed]
    failures = [pair for pair in judged if not pair.passes]
    in_turn = chain.from_iterable(zip_longest(failures, [p for p in judged if p.passes]))
    return [pair for pair in in_turn if pair][:JUDGE_SAMPLE_SIZE]


def _next_step(result: Result, c: Comparison, choice: Choice, suite: Suite) -> str:
    if result.status == "ship":
        return "Merge, and watch these assertions in production."
    if result.status == "hold":
        return _hold_step(result)
    if result.status == "insufficient_evidence":
        undecided = sum(pair.candidate.outcome == "undecided" for pair in c.pairs)
        if len(c.compared) + undecided >= c.policy.min_items:
            return f"The judge left {counted(undecided, 'item')} undecided. {FIX_THE_JUDGE}"
        more = counted(c.policy.min_items - len(c.compared), "more case")
        return f"Capture {more} with `opik-gate capture`, or lower min_items."
    if not result.review_items:
        return (
            "Check the judge's linked decisions, then earn judge_validated with "
            f"`opik-gate check-judge {shlex.quote(suite.name)}`."
        )
    first = result.review_items[0]
    if first.trace_url:
        return f"Review item {first.dataset_item_id} in its trace: {first.trace_url}"
    # Such a doubt keeps the standing baseline where it is, so it may never clear by itself.
    stuck = choice.standing and not choice.doubts
    way_out = f" If that is as it should be, {accept_step(choice.candidate)}." if stuck else ""
    return f"Look into this first: {first.why}{way_out}"


def _hold_step(result: Result) -> str:
    gates = [name for name in result.failed if name in GATES]
    unsafe = [case for case in result.regressions if case.safety] + result.must_pass_failures
    if unsafe:
        return f"Open the safety case's trace: {unsafe[0].trace_url}"
    if result.regressions and gates[0] in ("regressions", "pass_rate", "subgroups"):
        return f"Open the first regression's trace: {result.regressions[0].trace_url}"
    return f"Look at why {gates[0]} failed, with the runs side by side: {result.compare_url}"
