"""What a run that was just made comes to: a verdict, or only its own results."""

import shlex
from typing import Any

from msgspec.structs import asdict, replace

from opik_gate.decision.history import is_main
from opik_gate.decision.items import Reading
from opik_gate.decision.runs import Run
from opik_gate.errors import Blocked, NothingToVerify, NoUsableBaseline, Outage
from opik_gate.loading.choose import judge_failure
from opik_gate.loading.comparability import check_finished
from opik_gate.loading.table import exceptions_of
from opik_gate.opik_api.concurrency import side_by_side
from opik_gate.opik_api.lag import wait_for
from opik_gate.opik_api.runs import list_runs
from opik_gate.running.prepare import Plan
from opik_gate.running.request import RunRequest
from opik_gate.running.result import RunMade, RunResult
from opik_gate.running.trials import MadeTrial
from opik_gate.text.wording import counted
from opik_gate.verifying import steps as verifying
from opik_gate.verifying.explain import without_baseline
from opik_gate.verifying.result import Result
from opik_gate.verifying.target import Target


def verify_run(target: Target, plan: Plan, made: list[MadeTrial], request: RunRequest) -> Result:
    reading, runs = side_by_side(
        lambda: _read_back(target, plan, made), lambda: list_runs(target.opik, target.suite)
    )
    run = next((one for one in runs if one.id == plan.run.id), reading.run)
    target, reading = replace(target, candidate=run), replace(reading, run=run)
    _check_judged(target, reading)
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


def first_run(target: Target, run: Run, step: str) -> Result:
    """For a run that was made elsewhere, and has nothing to be compared with."""
    reader = target.reader()
    wait_for(target.opik, reader, [run], target.wait)
    [reading] = reader.read([run])
    check_finished(reading)
    _check_judged(target, reading)
    return _first_or_unverified(target, reading, "insufficient_evidence", step)


def with_run(
    result: Result, target: Target, plan: Plan, made: list[MadeTrial], notes: list[str]
) -> RunResult:
    first_trials = sum(item.runs_per_item for item in plan.expected.values())
    run, repeats = plan.run, max(0, len(made) - first_trials)
    summary = RunMade(
        run.id, run.name, target.opik.links.runs(run), len(plan.expected), len(made), repeats
    )
    ran = f"Run {run.id}: {counted(len(made), 'trial')}, of which {repeats:,} were repeats."
    return RunResult(**asdict(replace(result, notes=[ran, *notes, *result.notes])), run=summary)


def _read_back(target: Target, plan: Plan, made: list[MadeTrial]) -> Reading:
    """The verdict rests on what Opik holds, so that every later one agrees. It must hold it all."""
    run, reader = replace(plan.run, judged_items=len(plan.expected)), target.reader()

    def lacking() -> int:
        [reading] = reader.read([run])
        stored = {trial.trace_id: trial for trial in reading.trials if trial.traced}
        judged = [t for t in made if plan.assertions[t.item_id] and t.outcome != "unjudged"]
        judged = [t for t in judged if t.trace_id in stored]
        undecided = sum(stored[t.trace_id].outcome == "unjudged" for t in judged)
        return undecided + sum(one.trace_id not in stored for one in made)

    if lacking():
        wait_for(target.opik, reader, [run], target.wait)
    if count := lacking():
        reason = f"Opik lost the trace or the results of {count:,} of the {len(made):,} trials."
        raise Outage(reason, "Check that Opik is healthy, then run the suite again.")
    return reader.read([run])[0]


def _check_judged(target: Target, reading: Reading) -> None:
    if reading.judge_failed and not reading.crashed:
        raise judge_failure(reading.run, target.reader((reading,)))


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
