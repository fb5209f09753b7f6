"""Measure the judge against the labels that people gave its trials."""

import json
from collections import Counter
from itertools import chain, zip_longest
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict

from opik_gate.decision.history import candidates
from opik_gate.decision.items import Item, Reading, Trial
from opik_gate.decision.runs import same_model
from opik_gate.errors import Blocked
from opik_gate.loading.choose import RUN_THE_SUITE
from opik_gate.opik_api.labels import define, is_defined, labels_of
from opik_gate.opik_api.lag import wait_for
from opik_gate.opik_api.reader import SuiteReader
from opik_gate.opik_api.runs import list_runs
from opik_gate.tuning.agreement import FEWEST_OF_A_KIND, LABELS_WANTED, Agreement, agreement
from opik_gate.verifying.result import SuiteUsed
from opik_gate.verifying.target import Target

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


def check_judge(target: Target, score: str, last: int, set_up: bool = False) -> JudgeCheck:
    opik, suite, notes = target.opik, target.suite, []
    if set_up:
        define(opik, score)
        notes.append(f"Opik's Annotate panel now offers {score}.")
    reader = target.reader()
    runs = candidates(list_runs(opik, suite), target.policy.rules)[:last]
    wait_for(opik, reader, runs[:2], target.wait)
    readings = [r for r in reader.read(runs) if any(_by_a_model(trial) for trial in r.trials)]
    if not readings:
        raise Blocked("No run of the suite has a trial that a model judged.", RUN_THE_SUITE)
    model = reader.judge_model(readings[0])
    trials, left_out = _judged_trials(target, reader, readings, score, model)
    labelled = [trial for trial in trials if trial.person_passed is not None]
    found = agreement([(bool(t.person_passed), t.judge_passed) for t in labelled])
    lines = ["judge_validated: true", *([f"judge_model: {json.dumps(model)}"] if model else [])]
    status, next_step = _outcome(found, score)
    if not (labelled or set_up or is_defined(opik, score)):
        next_step = f"Run this again with --set-up, which adds {score} to Opik's Annotate panel."
    return JudgeCheck(
        **asdict(found),
        status=status,
        suite=SuiteUsed(suite.name, suite.id, readings[0].run.version),
        score=score,
        judge_model=model,
        disagreements=[t for t in labelled if t.person_passed != t.judge_passed],
        to_label=[] if found.enough_labels else _most_worth_labelling(trials),
        policy_lines=lines if found.meets_guidance else [],
        notes=notes + [f"Left out: {count} labels that {why}." for why, count in left_out.items()],
        next_step=next_step,
    )


def _judged_trials(
    target: Target, reader: SuiteReader, readings: list[Reading], score: str, model: str | None
) -> tuple[list[JudgedTrial], Counter[str]]:
    """Of the newest run and of each run with a label; and the labels that do not count, by why."""
    labels: dict[str, float] = {}
    for project_id in {one.run.project_id for one in readings if one.run.project_id}:
        labels |= labels_of(target.opik, project_id, score)
    trials, left_out = [], Counter[str]()
    for reading in readings:
        judged = [
            (item, trial, labels.get(trial.trace_id))
            for _, item in sorted(reading.items.items())
            for trial in item.trials
            if trial.outcome in ("passed", "failed") and _by_a_model(trial)
        ]
        labelled = sum(label is not None for *_, label in judged)
        if reading is not readings[0] and not labelled:
            continue
        if not _same_judge(reader.judge_model(reading), model):
            left_out["are of another judge's trials"] += labelled
            continue
        for item, trial, label in judged:
            if label in (0, 1, None):
                trials.append(_judged_trial(target, reading, item, trial, label))
            else:
                left_out["are neither 0 nor 1"] += 1
    return trials, left_out


def _by_a_model(trial: Trial) -> bool:
    return bool(trial.assertion) and trial.assertion not in trial.checks


def _same_judge(one: str | None, other: str | None) -> bool:
    return same_model(one, other) if one and other else one == other


def _judged_trial(
    target: Target, reading: Reading, item: Item, trial: Trial, label: float | None
) -> JudgedTrial:
    url = target.opik.links.trace(reading.run.project_id, trial.trace_id)
    person = None if label is None else label == 1
    return JudgedTrial(item.id, trial.assertion, trial.reason, not trial.failed, person, url)


def _most_worth_labelling(trials: list[JudgedTrial]) -> list[JudgedTrial]:
    """The judge's failures and passes in turn, leaving out a kind that has labels enough.

    Another trial of a labelled item would tell little, so those come last.
    """
    kinds = []
    for passed in (False, True):
        alike = [trial for trial in trials if trial.judge_passed == passed]
        labelled = [t.dataset_item_id for t in alike if t.person_passed is not None]
        one_each = {t.dataset_item_id: t for t in reversed(alike) if t.person_passed is None}
        if len(labelled) < LABELS_WANTED - FEWEST_OF_A_KIND:
            kinds.append(sorted(one_each.values(), key=lambda t: t.dataset_item_id in labelled))
    return [trial for trial in chain.from_iterable(zip_longest(*kinds)) if trial][:_SAMPLE]


def _outcome(found: Agreement, score: str) -> tuple[Outcome, str]:
    if found.meets_guidance:
        return "validated", "Add the lines above to the policy file."
    if found.enough_labels:
        return "needs_review", "Read the disagreements, then reword the assertions or change judge."
    return "insufficient_evidence", (
        f"Label trials with {score} (1 right, 0 wrong) in Opik's Annotate panel until there "
        f"are {LABELS_WANTED}, with at least {FEWEST_OF_A_KIND} of each."
    )
