"""Measure the judge against the labels that people gave its trials."""

import json
from itertools import chain, zip_longest
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict

from opik_gate.decision.baseline import RUN_THE_SUITE, candidates
from opik_gate.decision.comparability import same_model
from opik_gate.decision.items import Item, Reading, Trial
from opik_gate.errors import Blocked
from opik_gate.opik_api.lag import wait_for
from opik_gate.opik_api.runs import list_runs
from opik_gate.opik_api.traces import labels_of
from opik_gate.tuning.agreement import FEWEST_OF_A_KIND, LABELS_WANTED, Agreement, agreement
from opik_gate.verifying.result import SuiteUsed
from opik_gate.verifying.steps import Target

_SAMPLE = 20
Outcome = Literal["validated", "needs_review", "insufficient_evidence"]


class JudgedTrial(Struct):
    dataset_item_id: str
    assertion: str
    reason: str
    judge_passed: bool
    person_passed: bool | None
    trace_url: str


class JudgeCheck(Agreement, kw_only=True):
    status: Outcome
    suite: SuiteUsed
    score: str
    judge_model: str | None
    disagreements: list[JudgedTrial]
    to_label: list[JudgedTrial]
    policy_lines: list[str]
    notes: list[str]
    next_step: str


def check_judge(target: Target, score: str, last: int) -> JudgeCheck:
    reader, opik, suite = target.reader(), target.opik, target.suite
    runs = candidates(list_runs(opik, suite), target.policy.rules)[:last]
    wait_for(opik, reader, runs[:2], target.wait)
    readings = reader.read(runs)
    if not (readings := [r for r in readings if any(trial.assertion for trial in r.trials)]):
        raise Blocked("No run of the suite has a judged trial.", RUN_THE_SUITE)
    model = reader.judge_model(readings[0])
    by_trace: dict[str, float] = {}
    for project_id in {run.project_id for run in runs if run.project_id}:
        by_trace |= labels_of(opik, project_id, score)

    labelled: list[JudgedTrial] = []
    unlabelled: list[JudgedTrial] = []
    other_judge = not_binary = 0
    for reading in readings:
        judged = [
            (item, trial, by_trace.get(trial.trace_id))
            for _, item in sorted(reading.items.items())
            for trial in item.trials
            if trial.outcome in ("passed", "failed")
        ]
        labels = sum(label is not None for *_, label in judged)
        if reading is not readings[0] and not labels:
            continue
        if not _same_judge(reader.judge_model(reading), model):
            other_judge += labels
            continue
        for item, trial, label in judged:
            if label in (0, 1, None):
                entry = _judged_trial(target, reading, item, trial, label)
                (unlabelled if label is None else labelled).append(entry)
            else:
                not_binary += 1

    found = agreement([(bool(t.person_passed), t.judge_passed) for t in labelled])
    left_out = {"are of another judge's trials": other_judge, "are neither 0 nor 1": not_binary}
    lines = ["judge_validated: true", *([f"judge_model: {json.dumps(model)}"] if model else [])]
    status, next_step = _outcome(found, score)
    return JudgeCheck(
        **asdict(found),
        status=status,
        suite=SuiteUsed(suite.name, suite.id, readings[0].run.version),
        score=score,
        judge_model=model,
        disagreements=[t for t in labelled if t.person_passed != t.judge_passed],
        to_label=[] if found.enough_labels else _balanced(unlabelled),
        policy_lines=lines if found.meets_guidance else [],
        notes=[f"Left out: {count} labels that {why}." for why, count in left_out.items() if count],
        next_step=next_step,
    )


def _same_judge(one: str | None, other: str | None) -> bool:
    return same_model(one, other) if one and other else one == other


def _judged_trial(
    target: Target, reading: Reading, item: Item, trial: Trial, label: float | None
) -> JudgedTrial:
    url = target.opik.links.trace(reading.run.project_id, trial.trace_id)
    person = None if label is None else label == 1
    return JudgedTrial(item.id, trial.assertion, trial.reason, not trial.failed, person, url)


def _balanced(trials: list[JudgedTrial]) -> list[JudgedTrial]:
    """The judge's failures and passes in turn, one trial of each per item."""
    kinds = (
        {t.dataset_item_id: t for t in trials if t.judge_passed == passed}.values()
        for passed in (False, True)
    )
    return [trial for trial in chain.from_iterable(zip_longest(*kinds)) if trial][:_SAMPLE]


def _outcome(found: Agreement, score: str) -> tuple[Outcome, str]:
    if found.meets_guidance:
        return "validated", "Add the lines above to the policy file."
    if found.enough_labels:
        return "needs_review", "Read the disagreements, then reword the assertions or change judge."
    return "insufficient_evidence", (
        f"Label trials in Opik with the feedback score {score} (1 right, 0 wrong) until there "
        f"are {LABELS_WANTED}, with at least {FEWEST_OF_A_KIND} of each."
    )
