"""Replay a policy over a suite's past runs, as the nightly would have met them."""

from collections import Counter
from datetime import datetime
from itertools import pairwise
from statistics import fmean
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from opik_gate.concurrency import in_parallel
from opik_gate.decision.choice import RUN_THE_SUITE, eligible
from opik_gate.decision.criteria import CRITERIA
from opik_gate.decision.runs import BASELINE_TAG, Figures, Reading, Run, trace_figures
from opik_gate.decision.stats import p90
from opik_gate.errors import Blocked
from opik_gate.nightly.steps import verify_tonight
from opik_gate.opik_api.spans import SpansMissing
from opik_gate.slack.news import Memory
from opik_gate.verifying.result import PolicyUsed, Result, Status, SuiteUsed, blocked
from opik_gate.verifying.steps import Plan

_MOST_FLIPPED = 20
_LETTERS = {"passed": "P", "failed": "F", "undecided": "?", "unscored": "-"}


class PastRun(Struct, kw_only=True):
    experiment_id: str
    name: str
    url: str
    created_at: datetime
    status: Status | Literal["listed"]
    baseline_id: str | None
    failed: list[str]
    regressions: int
    reason: str | None
    pass_rate: float | None  # over the run's own decided items
    latency_p90_ms: float | None
    cost_per_trial: float | None


class PastItem(Struct):
    dataset_item_id: str
    input: object
    flips: int
    outcomes: str  # a letter per run: Passed, Failed, ? undecided, - not run or not scored


class History(Struct, kw_only=True):
    status: Literal["done"] = "done"
    suite: SuiteUsed
    policy: PolicyUsed
    measure: str
    runs: list[PastRun]
    criteria_failures: dict[str, int]
    most_flipped: list[PastItem]
    items: list[PastItem]


def replay(plan: Plan, last: int) -> History:
    reader, policy = plan.reader, plan.policy.rules
    runs = eligible(plan.runs, policy)[:last][::-1]
    if len(runs) < 2:
        raise Blocked("The suite has fewer than two runs to replay.", RUN_THE_SUITE)
    readings = reader.read_many(runs)
    measure, figures = _trend_figures(plan, readings)

    memory, past = Memory(), []
    for run, reading, measured in zip(runs, readings, figures, strict=True):
        result, memory = _night(replace(plan, runs=_as_of(plan.runs, run)), memory, run)
        past.append(_past_run(reading, measured, result, reader.opik.links.runs(run)))

    failures = Counter(name for run in past for name in run.failed)
    items = _past_items(readings)
    return History(
        suite=SuiteUsed(reader.suite.name, reader.suite.id, runs[-1].version),
        policy=plan.policy.used,
        measure=measure,
        runs=past,
        criteria_failures={rule.__name__: failures[rule.__name__] for rule in CRITERIA},
        most_flipped=[item for item in items[:_MOST_FLIPPED] if item.flips],
        items=items,
    )


def _as_of(runs: list[Run], newest: Run) -> list[Run]:
    """The runs as they stood that night: none made later, and no acceptance made later."""
    then = newest.created_at
    return [
        replace(run, tags=run.tags - {BASELINE_TAG}, accepted_at=None)
        if run.accepted_at and run.accepted_at > then
        else run
        for run in runs
        if run.order <= newest.order
    ]


def _night(plan: Plan, memory: Memory, run: Run) -> tuple[Result | None, Memory]:
    try:
        outcome, memory = verify_tonight(plan, memory, run.created_at)
    except (
        SpansMissing
    ) as error:  # any other outage is today's, not what that night would have said
        return blocked(error), memory
    return outcome if isinstance(outcome, Result) else None, memory


def _trend_figures(plan: Plan, readings: list[Reading]) -> tuple[str, list[Figures | None]]:
    def by_app(reading: Reading) -> Figures | None:
        try:
            return plan.reader.app_figures(reading.run) if reading.items else None
        except SpansMissing:
            return None  # a gap in the chart; that night's verdict says why

    if plan.policy.rules.measure == "app" and any(figures := in_parallel(by_app, readings)):
        return "app", figures
    return "trace", [trace_figures(reading) for reading in readings]


def _past_run(
    reading: Reading, figures: Figures | None, result: Result | None, url: str
) -> PastRun:
    passes = [item.outcome == "passed" for item in reading.items.values() if item.decided]
    latencies = [ms for ms in figures.latencies if ms] if figures else []
    costs = [cost for cost in figures.costs if cost] if figures else []
    return PastRun(
        experiment_id=reading.run.id,
        name=reading.run.name,
        url=url,
        created_at=reading.run.created_at,
        status=result.status if result else "listed",
        baseline_id=result.baseline.experiment_id if result and result.baseline else None,
        failed=result.failed if result else [],
        regressions=len(result.regressions) if result else 0,
        reason=_reason(result) if result else None,
        pass_rate=fmean(passes) if passes else None,
        latency_p90_ms=p90(latencies) if latencies else None,
        cost_per_trial=fmean(costs) if costs else None,
    )


def _reason(result: Result) -> str | None:
    doubts = result.review_items if result.status == "needs_review" else []
    if not doubts:
        return result.reason
    return doubts[0].why if doubts[0].dataset_item_id is None else f"{len(doubts)} to review"


def _past_items(readings: list[Reading]) -> list[PastItem]:
    items = []
    for id_ in sorted({id_ for reading in readings for id_ in reading.items}):
        seen = [reading.items.get(id_) for reading in readings]
        letters = "".join(_LETTERS[item.outcome] if item else "-" for item in seen)
        flips = sum(a != b for a, b in pairwise(letter for letter in letters if letter in "PF"))
        inputs = (item.input for item in reversed(seen) if item and item.input is not None)
        items.append(PastItem(id_, next(inputs, None), flips, letters))
    return sorted(items, key=lambda item: (-item.flips, -item.outcomes.count("F")))
