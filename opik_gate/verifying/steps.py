"""The steps of verify. Each takes values and returns one, so that a task can retry it alone."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import replace

from opik_gate.addresses import as_address, as_id, suite_id_in
from opik_gate.concurrency import in_parallel
from opik_gate.decision.baseline import (
    Choice,
    as_given,
    check_age,
    choose_runs,
)
from opik_gate.decision.baseline import candidates as verifiable
from opik_gate.decision.evidence import Evidence, gather
from opik_gate.decision.items import Reading
from opik_gate.decision.runs import Run, Suite
from opik_gate.decision.verdict import decide
from opik_gate.errors import Blocked, NoSuchName, NothingToVerify, NoUsableBaseline, as_blocked
from opik_gate.opik_api.client import Opik, connect
from opik_gate.opik_api.lag import wait_for
from opik_gate.opik_api.reader import SuiteReader
from opik_gate.opik_api.recording import store_verdict
from opik_gate.opik_api.runs import find_runs, get_run, list_runs
from opik_gate.opik_api.scores import check_scores
from opik_gate.opik_api.suites import find_project, find_suite, get_suite
from opik_gate.policy.load import LoadedPolicy
from opik_gate.verifying.explain import explain, policy_used
from opik_gate.verifying.result import Result, SuiteUsed, blocked
from opik_gate.verifying.upgrade import OldBaseline, held_to


class Request(Struct, frozen=True):
    """A suite, a candidate, or both, and perhaps a baseline. Each is a name, an id or a link."""

    suite: str = ""
    baseline_id: str = ""
    candidate_id: str = ""
    project: str = ""
    wait: float = 180
    must_pass: Sequence[str] = ()


class Target(Struct, frozen=True):
    """The suite to verify, with its own policy."""

    opik: Opik
    suite: Suite
    policy: LoadedPolicy
    wait: float
    baseline: Run | None = None
    candidate: Run | None = None
    from_one_link: bool = False  # both were named by one Compare link
    must_pass: Sequence[str] = ()
    main_only: bool = False  # the nightly never verifies a branch
    old_baseline: OldBaseline | None = None

    def reader(self, known: tuple[Reading, ...] = ()) -> SuiteReader:
        return SuiteReader(self.opik, self.suite, self.policy.rules, known)


class Runs(Struct, frozen=True):
    choice: Choice
    readings: tuple[Reading, ...]  # of the runs that a step had to look into


def find_target(request: Request, policy: LoadedPolicy) -> Target:
    if not (request.suite or request.candidate_id or request.baseline_id):
        raise Blocked("Nothing was named to verify.", "Name a suite, or a candidate run.")
    opik = connect()
    project = find_project(opik, request.project) if request.project else None
    if not request.candidate_id and _shows_runs(opik, request.suite):
        request = replace(request, suite="", candidate_id=request.suite)
    suite = find_suite(opik, request.suite, project) if request.suite else None
    baselines, candidates = in_parallel(
        lambda text: find_runs(opik, text, suite) if text else [],
        (request.baseline_id, request.candidate_id),
    )
    suite = suite or get_suite(opik, (baselines + candidates)[-1].suite_id, project)
    baseline = next(iter(baselines or candidates[:-1]), None)
    policy = policy.for_suite(suite.name)
    if suite.plain and not policy.rules.scores:
        check_scores(suite, list_runs(opik, suite), {})
    return Target(
        opik,
        suite,
        policy,
        request.wait,
        baseline=_of_suite(baseline, suite) if baseline else None,
        candidate=_of_suite(candidates[-1], suite) if candidates else None,
        from_one_link=len(candidates) == 2 and not baselines,
        must_pass=request.must_pass,
    )


def target_of_suite(name: str, project: str, policy: LoadedPolicy, wait: float) -> Target:
    """For a job that is about the whole suite, even when it is named by a link to its runs."""
    return find_target(Request(suite_id_in(name) or name, project=project, wait=wait), policy)


def resolve_runs(target: Target, known: tuple[Reading, ...] = ()) -> Runs:
    reader, policy = target.reader(known), target.policy.rules
    if target.baseline and target.candidate and not target.from_one_link:
        runs = [target.baseline, target.candidate]
    else:
        runs = held_to(target.old_baseline, list_runs(target.opik, target.suite))
    if target.suite.plain:
        check_scores(target.suite, runs, policy.scores)
    if target.baseline:
        choice = _with_named_baseline(target, target.baseline, runs, reader)
    else:
        choice = choose_runs(runs, policy, reader, target.candidate, target.main_only)
    check_age(choice.candidate, policy, datetime.now(UTC))
    return Runs(choice, tuple(reader.readings.values()))


def wait_out_lag(target: Target, runs: Runs) -> Runs:
    reader, choice = target.reader(runs.readings), runs.choice
    to_watch = [choice.candidate]
    if choice.baseline is not choice.candidate and not choice.baseline.verdict:
        to_watch.append(choice.baseline)  # one with a verdict was watched when it got it
    wait_for(target.opik, reader, to_watch, target.wait)
    return Runs(runs.choice, tuple(reader.readings.values()))


def read_items(target: Target, runs: Runs) -> Evidence:
    reader = target.reader(runs.readings)
    reader.read_ahead(runs.choice)
    return gather(runs.choice, target.policy.rules, reader)


def evaluate_criteria(target: Target, evidence: Evidence) -> Result:
    verdict = decide(evidence, target.policy.rules, datetime.now(UTC), target.must_pass)
    return explain(verdict, target.suite, target.policy, target.opik.links)


def record(target: Target, result: Result) -> Result:
    assert result.baseline and result.candidate and result.policy
    verdict = {
        "status": result.status,
        "policy": result.policy.values,
        "failed": result.failed,
        "passed_gate": result.passed_gate,
        "failures_known": result.failures_known,
        "baseline_id": result.baseline.experiment_id,
    }
    store_verdict(target.opik, result.candidate.experiment_id, verdict)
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


def _shows_runs(opik: Opik, text: str) -> bool:
    """Whether what was given in a suite's place is a run's id, or a link to runs."""
    if run_id := as_id(text):
        with suppress(NoSuchName):
            return bool(get_run(opik, run_id))
    return bool((address := as_address(text)) and address.run_ids)


def _with_named_baseline(
    target: Target, baseline: Run, runs: list[Run], reader: SuiteReader
) -> Choice:
    policy = target.policy.rules
    candidate = target.candidate or next(iter(verifiable(runs, policy)), baseline)
    if candidate.id == baseline.id:
        raise Blocked(
            "The baseline and the candidate are the same run.", "Name two different runs."
        )
    if target.from_one_link:  # a report's own link must give that report's verdict, history and all
        with suppress(NothingToVerify, NoUsableBaseline):
            choice = choose_runs(runs, policy, reader, candidate)
            if choice.baseline.id == baseline.id:
                return choice
    return as_given(baseline, candidate)


def _of_suite(run: Run, suite: Suite) -> Run:
    if run.suite_id != suite.id:
        raise Blocked(
            f"The run {run.label} is of another suite than '{suite.name}'.",
            "Name two runs of the same suite.",
        )
    return replace(run, project_id=run.project_id or suite.project_id)
