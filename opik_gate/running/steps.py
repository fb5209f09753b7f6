"""The steps of run: find the suite, prepare, make the run, and verify it."""

import shlex
from collections import Counter
from contextlib import closing, suppress
from os import PathLike
from typing import Any

from msgspec.structs import asdict, replace

from opik_gate.concurrency import side_by_side
from opik_gate.decision.history import is_main
from opik_gate.decision.items import Reading
from opik_gate.errors import Blocked, NothingToVerify, NoUsableBaseline, Outage
from opik_gate.loading.choose import judge_failure
from opik_gate.loading.table import exceptions_of
from opik_gate.opik_api import wire
from opik_gate.opik_api.client import connect, patiently
from opik_gate.opik_api.lag import wait_for
from opik_gate.opik_api.new_run import RunWriter
from opik_gate.opik_api.runs import list_runs
from opik_gate.opik_api.suites import find_project, find_suite, list_suites
from opik_gate.policy.load import LoadedPolicy, load_policy
from opik_gate.running.confirm import run_and_confirm
from opik_gate.running.interface import Application
from opik_gate.running.prepare import Plan, prepare
from opik_gate.running.request import RunRequest
from opik_gate.running.result import RunMade, RunResult
from opik_gate.running.trials import MadeTrial, Trials
from opik_gate.verifying import steps as verifying
from opik_gate.verifying.explain import without_baseline
from opik_gate.verifying.result import Result
from opik_gate.verifying.target import Target
from opik_gate.wording import counted

WAIT_SECONDS = 180


def run_suite(
    request: RunRequest, policy_path: str | PathLike[str], application: Application
) -> RunResult:
    policy = target = None
    try:
        policy = load_policy(policy_path)
        target = find_target(request, policy)
        plan = prepare(target, request, application)
        made, notes = make_run(target, plan, request, application)
    except Exception as error:
        return RunResult(**asdict(verifying.no_verdict(error, request.suite, policy, target)))
    try:
        result = patiently(lambda: verify_run(target, plan, made, request))
    except Exception as error:
        result = verifying.no_verdict(error, request.suite, policy, target)
    return with_run(result, target, plan, made, notes)


def find_target(request: RunRequest, policy: LoadedPolicy) -> Target:
    if request.must_pass and not request.verify:
        raise Blocked("must_pass needs a verdict.", "Leave out must_pass, or verify the run.")
    opik = connect()
    project = find_project(opik, request.project) if request.project else None
    if request.suite:
        suite = find_suite(opik, request.suite, project)
    else:
        usual = project or opik.find(
            "projects/retrieve", wire.Named, {"name": opik.default_project}
        )
        suites = list_suites(opik, usual) or ([] if project else list_suites(opik))
        if len(suites) != 1:
            names = ", ".join(sorted(one.name for one in suites)[:10])
            if not suites:
                raise Blocked("There is no test suite.", "Create one with `opik-gate capture`.")
            raise Blocked(f"There are several test suites: {names}.", "Name the one to run.")
        [suite] = suites
    policy = policy.for_suite(suite.name)
    return Target(opik, suite, policy, WAIT_SECONDS, must_pass=tuple(request.must_pass))


def make_run(
    target: Target, plan: Plan, request: RunRequest, application: Application
) -> tuple[list[MadeTrial], list[str]]:
    """The trials, and notes for the report."""
    writer = RunWriter(target.opik, plan.run, plan.project)
    writer.start(request.tags, target.suite, plan.version.id)
    trials = Trials(plan, application, writer)
    try:
        with closing(trials):
            _, unrepeated = run_and_confirm(plan.expected, trials.run, request.confirm)
        writer.link(_linked(trials.made, plan))
        application.finish()
        writer.complete()
    except BaseException:
        with suppress(Blocked):
            writer.cancel(_linked(list(trials.made), plan))
        raise
    note = f"{counted(unrepeated, 'item')} did not pass, too many for noise, so none was repeated."
    notes = [note] * bool(unrepeated) + plan.notes
    if refused := writer.refused_spans:
        notes.append(
            f"{counted(len(refused), 'span')} kept only their times and costs. {refused[0]}"
        )
    return trials.made, notes


def verify_run(target: Target, plan: Plan, made: list[MadeTrial], request: RunRequest) -> Result:
    reading, runs = side_by_side(
        lambda: _read_back(target, plan, made), lambda: list_runs(target.opik, target.suite)
    )
    run = next((one for one in runs if one.id == plan.run.id), reading.run)
    target, reading = replace(target, candidate=run), replace(reading, run=run)
    if reading.judge_failed and not reading.crashed:
        raise judge_failure(run, target.reader((reading,)))
    if request.only:
        return _tried(target, reading)
    if not request.verify:
        suite = shlex.quote(target.suite.name)
        step = f"Verify it: `opik-gate verify {suite} --candidate {run.id}`."
        return _first_or_unverified(target, reading, "done", step)
    try:
        chosen = verifying.resolve_runs(target, (*plan.readings, reading), runs)
    except (NothingToVerify, NoUsableBaseline) as error:
        step = "This run is the baseline. Make your change, then run the suite again."
        if not is_main(run, target.policy.rules):
            step = error.next_step
        if missing := set(target.policy.rules.run_tags) - run.tags:
            step = f"Make a baseline: run the released code with --tag {min(missing)}."
        return _first_or_unverified(target, reading, "insufficient_evidence", step)
    return verifying.decide_on(target, chosen, recording=True)


def with_run(
    result: Result, target: Target, plan: Plan, made: list[MadeTrial], notes: list[str]
) -> RunResult:
    first_trials = sum(item.runs_per_item for item in plan.expected.values())
    run, repeats = plan.run, max(0, len(made) - first_trials)
    summary = RunMade(
        run.id, run.name, target.opik.links.runs(run), len(plan.expected), len(made), repeats
    )
    ran = f"Run {run.id}: {counted(len(made), 'trial')}, {counted(repeats, 'repeat')} among them."
    return RunResult(**asdict(replace(result, notes=[ran, *notes, *result.notes])), run=summary)


def _linked(made: list[MadeTrial], plan: Plan) -> list[dict[str, Any]]:
    """All of an item's trials need one policy, or Opik counts the item twice."""
    counts = Counter(trial.item_id for trial in made)
    policies = {
        id_: wire.ExecutionPolicy(max(counts[id_], item.runs_per_item), item.threshold(counts[id_]))
        for id_, item in plan.expected.items()
    }
    return [
        {
            "dataset_item_id": t.item_id,
            "trace_id": t.trace_id,
            "execution_policy": policies[t.item_id],
        }
        for t in made
    ]


def _read_back(target: Target, plan: Plan, made: list[MadeTrial]) -> Reading:
    """The verdict rests on what Opik holds, so that every later one agrees. It must hold it all."""
    run, reader = replace(plan.run, judged_items=len(plan.expected)), target.reader()

    def lacking() -> int:
        [reading] = reader.read([run])
        stored = {trial.trace_id: trial for trial in reading.trials if trial.traced}
        judged = [one for one in made if plan.assertions[one.item_id] and one.trace_id in stored]
        undecided = sum(stored[t.trace_id].outcome == "unjudged" != t.outcome for t in judged)
        return undecided + sum(one.trace_id not in stored for one in made)

    if lacking():
        wait_for(target.opik, reader, [run], target.wait)
    if count := lacking():
        reason = f"Opik lost the trace or the results of {count:,} of the {len(made):,} trials."
        raise Outage(reason, "Check that Opik is healthy, then run the suite again.")
    return reader.read([run])[0]


def _tried(target: Target, reading: Reading) -> Result:
    items, step = reading.items.values(), "Fix what did not pass, and try again."
    if any(item.failing for item in items):
        return _uncompared(target, reading, "hold", step)
    if not all(item.passed for item in items):
        step = "Mend what left an item undecided, or without assertions, and try again."
        return _uncompared(target, reading, "needs_review", step)
    if any(item.passed_on_repeat for item in items):
        step = "An item failed before it passed. Open its trials, and fix it or try again."
        return _uncompared(target, reading, "needs_review", step)
    step = f"For a verdict, run the whole suite: `opik-gate run {shlex.quote(target.suite.name)}`."
    return _uncompared(target, reading, "done", step)


def _first_or_unverified(target: Target, reading: Reading, status: Any, step: str) -> Result:
    if all(trial.outcome == "crashed" for trial in reading.trials):
        [exception] = target.reader().exceptions([reading.trials[0].trace_id])
        raise Blocked(
            "The application crashed in every trial, so this run is no baseline.",
            "Fix the application. If it must stay on one thread, set `app_workers: 1`.",
            exception,
        )
    return _uncompared(target, reading, status, step)


def _uncompared(target: Target, reading: Reading, status: Any, step: str) -> Result:
    errors = exceptions_of(reading, sorted(reading.items), target.reader())
    result = without_baseline(reading, errors, target.suite, target.policy, target.opik.links)
    return replace(result, status=status, next_step=step)
