"""The steps of verify. Each takes values and returns one, so that a task can retry it alone."""

from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from opik_gate.decision.baseline import ChosenRuns, as_given, check_age
from opik_gate.decision.history import candidates as verifiable
from opik_gate.decision.items import Reading
from opik_gate.decision.runs import Run
from opik_gate.decision.table import Table
from opik_gate.decision.verdict import decide
from opik_gate.errors import Blocked, NothingToVerify, NoUsableBaseline, as_blocked
from opik_gate.loading.choose import choose_runs
from opik_gate.loading.table import load_main, load_table
from opik_gate.opik_api.lag import is_being_made, wait_for
from opik_gate.opik_api.reader import SuiteReader
from opik_gate.opik_api.recording import mark_baseline, store_verdict
from opik_gate.opik_api.runs import list_runs
from opik_gate.opik_api.scores import check_scores
from opik_gate.policy.load import LoadedPolicy
from opik_gate.verifying.explain import explain, policy_used
from opik_gate.verifying.result import Result, SuiteUsed, blocked
from opik_gate.verifying.target import Target
from opik_gate.verifying.upgrade import held_to


class Runs(Struct, frozen=True):
    choice: ChosenRuns
    readings: tuple[Reading, ...]  # of the runs that a step had to look into
    listed: list[Run]


def resolve_runs(
    target: Target, known: tuple[Reading, ...] = (), listed: list[Run] | None = None
) -> Runs:
    reader, policy = target.reader(known), target.policy.rules
    if target.baseline and target.candidate and not target.from_one_link:
        runs = [target.baseline, target.candidate]
    else:
        runs = held_to(target.old_baseline, listed or list_runs(target.opik, target.suite))
    if target.suite.plain:
        check_scores(target.suite, runs, policy.scores)
    if target.main_only:
        runs = [_running_or_dead(target, run) if run.status == "running" else run for run in runs]
    if target.baseline:
        choice = _with_named_baseline(target, target.baseline, runs, reader)
    else:
        choice = choose_runs(runs, policy, reader, target.candidate, target.main_only)
    check_age(choice.candidate, policy, datetime.now(UTC))
    return Runs(choice, tuple(reader.readings.values()), runs)


def wait_out_lag(target: Target, runs: Runs) -> Runs:
    reader, choice = target.reader(runs.readings), runs.choice
    to_watch = [choice.candidate]
    if choice.baseline is not choice.candidate and not choice.baseline.verdict:
        to_watch.append(choice.baseline)  # one with a verdict was watched when it got it
    wait_for(target.opik, reader, to_watch, target.wait)
    return replace(runs, readings=tuple(reader.readings.values()))


def read_items(target: Target, runs: Runs) -> Table:
    reader, policy = target.reader(runs.readings), target.policy.rules
    reader.read_ahead(runs.choice)
    if target.candidate or not target.main_only:
        return load_table(runs.choice, policy, reader)
    table = load_main(runs.choice, runs.listed, policy, reader, partial(_running_or_dead, target))
    check_age(table.choice.candidate, policy, datetime.now(UTC))
    return table


def evaluate_criteria(target: Target, table: Table) -> Result:
    verdict = decide(table, target.policy.rules, datetime.now(UTC), target.must_pass)
    return explain(verdict, target.suite, target.policy, target.opik.links)


def record(target: Target, result: Result) -> Result:
    assert result.baseline and result.candidate and result.policy
    verdict = {
        "status": result.status,
        "policy": result.policy.values,
        "failed": result.failed,
        "passed_gate": result.passed_gate,
        "checkpoint": result.checkpoint,
        "baseline_id": result.baseline.experiment_id,
    }
    store_verdict(target.opik, result.candidate.experiment_id, verdict)
    if result.hold_of_main:
        mark_baseline(target.opik, result.baseline.experiment_id, result.hold_of_main)
    return replace(result, recorded=True)


def verify_target(target: Target, recording: bool) -> Result:
    return decide_on(target, wait_out_lag(target, resolve_runs(target)), recording)


def decide_on(target: Target, runs: Runs, recording: bool) -> Result:
    result = evaluate_criteria(target, read_items(target, runs))
    try:
        return record(target, result) if recording else result
    except Exception as error:
        return not_recorded(result, error)


def not_recorded(result: Result, error: Exception) -> Result:
    """The verdict stands."""
    note = f"The verdict was not recorded: {as_blocked(error).reason}"
    return replace(result, notes=[*result.notes, note])


def no_verdict(
    error: Exception, name: str, policy: LoadedPolicy | None, target: Target | None
) -> Result:
    if target:
        return blocked(
            error, policy_used(target.policy), SuiteUsed(target.suite.name, target.suite.id)
        )
    used = policy_used(policy.for_suite(name)) if policy else None
    return blocked(error, used, SuiteUsed(name) if name else None)


def _running_or_dead(target: Target, run: Run) -> Run:
    return replace(run, status="running" if is_being_made(target.opik, run) else "cancelled")


def _with_named_baseline(
    target: Target, baseline: Run, runs: list[Run], reader: SuiteReader
) -> ChosenRuns:
    policy = target.policy.rules
    candidate = target.candidate or next(iter(verifiable(runs, policy)), baseline)
    if candidate.id == baseline.id:
        raise Blocked(
            "The baseline and the candidate are the same run.", "Name two different runs."
        )
    if target.from_one_link:  # with the history, or a held report's own link could ship
        with suppress(NothingToVerify, NoUsableBaseline):
            choice = choose_runs(runs, policy, reader, candidate)
            if choice.baseline.id == baseline.id:
                return choice
            return replace(choice, baseline=baseline, reason="named")
    return as_given(baseline, candidate)
