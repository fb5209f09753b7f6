"""The steps of run: find the suite, prepare, make the run, and verify it."""

import logging
from collections import Counter
from contextlib import closing, suppress
from os import PathLike
from typing import Any

from msgspec.structs import asdict

from opik_gate.errors import Blocked
from opik_gate.opik_api import wire
from opik_gate.opik_api.client import connect, patiently
from opik_gate.opik_api.new_run import RunWriter
from opik_gate.opik_api.suites import find_project, find_suite, list_suites
from opik_gate.policy.load import LoadedPolicy, load_policy
from opik_gate.running.confirm import run_and_confirm
from opik_gate.running.interface import Application
from opik_gate.running.prepare import Plan, prepare
from opik_gate.running.request import RunRequest
from opik_gate.running.result import RunResult
from opik_gate.running.trials import MadeTrial, Trials
from opik_gate.running.verdict import verify_run, with_run
from opik_gate.text.wording import counted
from opik_gate.verifying import steps as verifying
from opik_gate.verifying.target import Target

log = logging.getLogger(__name__)

WAIT_SECONDS = 180


def run_suite(
    request: RunRequest, policy_path: str | PathLike[str], application: Application
) -> RunResult:
    policy = target = None
    try:
        policy = load_policy(policy_path)
        target = find_target(request, policy)
        log.info("Suite: %s", target.suite.name)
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
