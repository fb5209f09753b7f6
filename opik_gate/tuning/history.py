"""Replay a policy over a suite's past runs, as the scheduled nightly would have met them."""

from collections import Counter
from datetime import datetime
from itertools import pairwise
from statistics import fmean
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from opik_gate.decision.criteria import CRITERIA
from opik_gate.decision.figures import Figures, Measure, figures_of
from opik_gate.decision.history import on_main
from opik_gate.decision.items import Reading
from opik_gate.decision.runs import RecordedVerdict, Run
from opik_gate.decision.stats import p90
from opik_gate.errors import Blocked, NothingToVerify, Outage, SpansMissing
from opik_gate.loading.choose import RUN_THE_SUITE
from opik_gate.loading.table import verdict_on
from opik_gate.opik_api.lag import wait_for
from opik_gate.opik_api.reader import SuiteReader
from opik_gate.opik_api.runs import list_runs
from opik_gate.verifying.explain import explain, policy_used
from opik_gate.verifying.result import PolicyUsed, Result, Status, SuiteUsed, blocked
from opik_gate.verifying.summary import why
from opik_gate.verifying.target import Target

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


class Replay(Struct, kw_only=True):
    status: Literal["done"] = "done"
    suite: SuiteUsed
    policy: PolicyUsed
    measure: str
    runs: list[PastRun]
    criteria_failures: dict[str, int]
    most_flipped: list[PastItem]
    items: list[PastItem]


def replay(target: Target, last: int) -> Replay:
    reader, policy, suite = target.reader(), target.policy.rules, target.suite
    every_run = {run.id: run for run in list_runs(target.opik, suite)}
    pool = on_main(list(every_run.values()), policy)
    pool = [run for run in pool if run.status != "running"]
    runs = pool[:last][::-1]
    if len(runs) < 2:
        raise Blocked("The suite has fewer than two runs to replay.", RUN_THE_SUITE)
    wait_for(target.opik, reader, runs[-2:], target.wait)
    reader.read(pool[: last + 1])  # in few queries, with the first night's baseline
    readings = reader.read(runs)
    reader.read_spans_ahead(readings)
    measure, figures = _trend_figures(readings, policy.measure, reader)

    # What was recorded came from the policy of its day, so each replayed verdict takes its place.
    every_run |= {run.id: replace(run, verdict=None) for run in runs}
    past = []
    for run, reading, measured in zip(runs, readings, figures, strict=True):
        result = _night(target, reader, _as_of(list(every_run.values()), run))
        if result and result.baseline and result.candidate:
            verdict = RecordedVerdict(
                result.status,
                result.baseline.experiment_id,
                result.passed_gate,
                checkpoint=result.checkpoint,
            )
            judged = every_run[result.candidate.experiment_id]
            every_run[judged.id] = replace(judged, verdict=verdict)
        baseline = [every_run[result.baseline.experiment_id]] if result and result.baseline else []
        past.append(_past_run(reading, measured, result, target.opik.links.runs(*baseline, run)))

    failures = Counter(name for run in past for name in run.failed)
    items = _past_items(readings)
    return Replay(
        suite=SuiteUsed(suite.name, suite.id, runs[-1].version),
        policy=policy_used(target.policy),
        measure=measure,
        runs=past,
        criteria_failures={rule.__name__: failures[rule.__name__] for rule in CRITERIA},
        most_flipped=[item for item in items[:_MOST_FLIPPED] if item.flips],
        items=items,
    )


def _as_of(runs: list[Run], newest: Run) -> list[Run]:
    """The runs as they stood that night: none made later, and no acceptance made later."""
    then = [
        replace(run, baseline_of_holds=frozenset()) for run in runs if run.order <= newest.order
    ]
    return [
        replace(run, acceptance=None)
        if run.acceptance and run.acceptance.at >= newest.created_at
        else run
        for run in then
    ]


def _night(target: Target, reader: SuiteReader, runs: list[Run]) -> Result | None:
    then = max(run.created_at for run in runs)
    try:
        verdict = verdict_on(runs, target.policy.rules, reader, then, main_only=True)
    except NothingToVerify:
        return None
    except Blocked as error:
        if isinstance(error, Outage) and not isinstance(error, SpansMissing):
            raise  # today's trouble, not what that night would have said
        return blocked(error)
    return explain(verdict, target.suite, target.policy, target.opik.links)


def _trend_figures(
    readings: list[Reading], measure: Measure, reader: SuiteReader
) -> tuple[Measure, list[Figures]]:
    spans = reader.spans(readings, insist=False)
    measure = measure if any(spans) else "trace"
    return measure, [figures_of(*run, measure) for run in zip(readings, spans, strict=True)]


def _past_run(reading: Reading, figures: Figures, result: Result | None, url: str) -> PastRun:
    passes = [item.outcome == "passed" for item in reading.items.values() if item.decided]
    latencies, costs = figures.latencies, figures.costs
    return PastRun(
        experiment_id=reading.run.id,
        name=reading.run.name,
        url=url,
        created_at=reading.run.created_at,
        status=result.status if result else "listed",
        baseline_id=result.baseline.experiment_id if result and result.baseline else None,
        failed=result.failed if result else [],
        regressions=len(result.regressions) if result else 0,
        reason=(why(result) or None) if result else None,
        pass_rate=fmean(passes) if passes else None,
        latency_p90_ms=p90(latencies) if latencies else None,
        cost_per_trial=fmean(costs) if costs else None,
    )


def _past_items(readings: list[Reading]) -> list[PastItem]:
    items = []
    for id_ in sorted({id_ for reading in readings for id_ in reading.items}):
        seen = [reading.items.get(id_) for reading in readings]
        letters = "".join(_LETTERS[item.outcome] if item else "-" for item in seen)
        flips = sum(a != b for a, b in pairwise(letter for letter in letters if letter in "PF"))
        inputs = (item.input for item in reversed(seen) if item and item.input is not None)
        items.append(PastItem(id_, next(inputs, None), flips, letters))
    return sorted(items, key=lambda item: (-item.flips, -item.outcomes.count("F")))
