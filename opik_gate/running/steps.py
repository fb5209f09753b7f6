"""The steps of run: find the suite, make the run, and verify it."""

import shlex
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import asdict, replace

from opik_gate.decision.comparability import judge_failure
from opik_gate.decision.confirm import run_and_confirm
from opik_gate.decision.history import is_main
from opik_gate.decision.items import Reading
from opik_gate.errors import Blocked, NothingToVerify, NoUsableBaseline, Outage
from opik_gate.opik_api import wire
from opik_gate.opik_api.client import connect
from opik_gate.opik_api.lag import wait_for
from opik_gate.opik_api.new_run import end_run, start_run, store_results
from opik_gate.opik_api.runs import get_run
from opik_gate.opik_api.suites import find_project, find_suite, list_suites
from opik_gate.policy.load import LoadedPolicy
from opik_gate.running.engine import Engine, MadeTrial
from opik_gate.running.prepare import Plan, Request
from opik_gate.running.result import RunMade, RunResult
from opik_gate.verifying import steps as verifying
from opik_gate.verifying.explain import without_baseline
from opik_gate.verifying.result import Result
from opik_gate.verifying.target import Target
from opik_gate.wording import counted

WAIT_SECONDS = 180


def find_target(
    name: str, project_name: str, policy: LoadedPolicy, must_pass: Sequence[str]
) -> Target:
    opik = connect()
    project = find_project(opik, project_name) if project_name else None
    if name:
        suite = find_suite(opik, name, project)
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
    return Target(
        opik, suite, policy.for_suite(suite.name), WAIT_SECONDS, must_pass=tuple(must_pass)
    )


def make_run(target: Target, plan: Plan, request: Request) -> tuple[list[MadeTrial], list[str]]:
    """The trials, and notes for the report."""
    engine = Engine(plan.tests, plan.project, plan.judge, target.policy.rules.app_workers)
    start_run(target.opik, plan.run, request.tags, target.suite, plan.version, plan.project)
    try:
        with engine.running():
            _, unrepeated = run_and_confirm(plan.expected, engine.run_trials, request.confirm)
    except BaseException:
        with suppress(Blocked):
            end_run(target.opik, plan.run.id, plan.project, _linked(engine.made, plan), "cancelled")
        raise
    end_run(target.opik, plan.run.id, plan.project, _linked(engine.made, plan), "completed")
    note = f"{counted(unrepeated, 'item')} did not pass, too many for noise, so none was repeated."
    return engine.made, [note] if unrepeated else []


def verify_run(target: Target, plan: Plan, made: list[MadeTrial], verify: bool) -> Result:
    run = get_run(target.opik, plan.run.id)
    target = replace(
        target, candidate=replace(run, project_id=run.project_id or plan.run.project_id)
    )
    reading = _read_back(target, plan, made)
    if reading.judge_failed and not reading.crashed:
        raise judge_failure(run, target.reader((reading,)))
    if not verify:
        step = (
            f"Verify it: `opik-gate verify {shlex.quote(target.suite.name)} --candidate {run.id}`."
        )
        return _uncompared(target, reading, "done", step)
    try:
        runs = verifying.resolve_runs(target, (*plan.readings, reading))
    except (NothingToVerify, NoUsableBaseline) as error:
        step = "This run is the baseline. Make your change, then run the suite again."
        if not is_main(run, target.policy.rules):
            step = error.next_step
        if missing := set(target.policy.rules.run_tags) - run.tags:
            step = f"Make a baseline: run the released code with --tag {min(missing)}."
        return _uncompared(target, reading, "insufficient_evidence", step)
    return verifying.decide_on(target, runs, recording=True)


def with_run(
    result: Result, target: Target, plan: Plan, made: list[MadeTrial], notes: list[str]
) -> RunResult:
    first_trials = sum(item.runs_per_item for item in plan.expected.values())
    run, repeats = plan.run, max(0, len(made) - first_trials)
    summary = RunMade(
        run.id, run.name, target.opik.links.runs(run), len(plan.tests), len(made), repeats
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
    assert target.candidate
    run, reader = target.candidate, target.reader()

    def lacking(reading: Reading) -> list[MadeTrial]:
        stored = {trial.trace_id: trial for trial in reading.trials if trial.traced}
        judged = {id_ for id_, item in reading.items.items() if item.assertions}
        return [
            one
            for one in made
            if one.trace_id not in stored
            or (one.item_id in judged and stored[one.trace_id].outcome == "unjudged" != one.outcome)
        ]

    if lost := lacking(reader.read([run])[0]):
        # The SDK tries only once to upload a result, and one error would waste the whole run.
        store_results(target.opik, plan.project, {one.trace_id: one.results for one in lost})
        reader.read_again([run])
        wait_for(target.opik, reader, [run], target.wait)
    [reading] = reader.read([run])
    if count := len(lacking(reading)):
        reason = f"Opik lost the trace or the results of {count:,} of the {len(made):,} trials."
        raise Outage(reason, "Check that Opik is healthy, then run the suite again.")
    return reading


def _uncompared(target: Target, reading: Reading, status: Any, step: str) -> Result:
    result = without_baseline(reading, target.suite, target.policy, target.opik.links)
    return replace(result, status=status, next_step=step)
