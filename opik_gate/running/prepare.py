"""Everything that can be checked before a run is made, so that bad input leaves nothing behind."""

from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import chain, count
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from opik_gate.decision.comparison import check_named_items
from opik_gate.decision.history import history_of, is_main, on_main
from opik_gate.decision.items import Reading
from opik_gate.decision.runs import Run
from opik_gate.errors import Blocked, Outage
from opik_gate.judging.checks import as_check, notes_on_wording
from opik_gate.judging.judge import Judge
from opik_gate.judging.model import Model
from opik_gate.judging.own_checks import own_checks_of
from opik_gate.judging.rules import Calls
from opik_gate.judging.tool_calls import traced_tools
from opik_gate.loading.choose import choose_runs
from opik_gate.opik_api import wire
from opik_gate.opik_api.concurrency import side_by_side
from opik_gate.opik_api.reader import SuiteReader
from opik_gate.opik_api.runs import NOT_THE_USERS, list_runs
from opik_gate.opik_api.sdk import id_helpers
from opik_gate.opik_api.trials import source_trace_of, tags_of
from opik_gate.opik_api.versions import items_to_run
from opik_gate.policy.model import Policy
from opik_gate.running import selection
from opik_gate.running.checkout import describe_checkout, local_changes, place_in_git
from opik_gate.running.confirm import RECENT_RUNS, Expected, lately
from opik_gate.running.interface import Application, Setup, TimeLimit
from opik_gate.running.request import RunRequest
from opik_gate.running.tools.rules import rules_for
from opik_gate.text.tags import parse_tags
from opik_gate.verifying.target import Target


class Plan(Struct, frozen=True, kw_only=True):
    run: Run
    project: str
    version: wire.VersionToRun
    judge: Judge
    workers: int
    limit: TimeLimit
    assertions: dict[str, list[str]]  # by item
    expected: dict[str, Expected]
    readings: tuple[Reading, ...]  # of earlier runs, which verifying will want again
    notes: list[str]


def prepare(target: Target, request: RunRequest, application: Application) -> Plan:
    opik, suite, policy = target.opik, target.suite, target.policy.rules
    if suite.plain:
        raise Blocked(
            f"'{suite.name}' is a plain dataset, and its metrics are in your own code.",
            "Run it with `opik.evaluate`, then use `opik-gate verify`.",
        )
    named_app, run_id, now = request.app or policy.app, id_helpers.generate_id(), datetime.now(UTC)
    config = describe_checkout(policy.main_branch) | _checked(request.config)
    if isinstance(named_app, str):  # one commit can hold several applications
        config["app"] = named_app
    run = Run(run_id, "", suite.id, now, suite.latest_version, suite.project_id, config)
    run = replace(run, tags=parse_tags(request.tags))
    reader = target.reader()
    limit = TimeLimit(policy.run_timeout_minutes if request.flow_run else None)

    with ThreadPoolExecutor(1) as meanwhile:  # the application is imported on this thread
        earlier = meanwhile.submit(list_runs, opik, suite)
        placed = meanwhile.submit(lambda: _placed(run, earlier.result(), request, policy))
        chosen = meanwhile.submit(
            lambda: _recent_runs(placed.result(), earlier.result(), policy, reader)
        )
        recent = meanwhile.submit(lambda: reader.read(chosen.result()))
        (version, items), project, traced = side_by_side(
            lambda: items_to_run(opik, suite),
            lambda: _project(target),
            lambda: traced_tools(opik, suite.project_id),
        )
        traced |= selection.recorded_tools(items)
        check_named_items(request.must_pass, {item.id: source_trace_of(item) for item in items})
        items = selection.only(items, request.only + request.must_pass) if request.only else items
        shared = selection.readable_assertions(version.evaluators, "The suite")
        assertions = {item.id: selection.assertions_of(item, shared) for item in items}
        asked = set(chain.from_iterable(assertions.values()))
        checked = [check for check in map(as_check, asked) if isinstance(check, Calls)]
        imported = application.load(
            Setup(
                app=named_app,
                items=[replace(item, evaluators=None) for item in items],
                own_checks={id_: own_checks_of(a, policy.checks) for id_, a in assertions.items()},
                tools=rules_for(policy.tools, traced, checked),
                answer_parts=policy.app_answer,
                withhold=policy.withhold,
                project=project,
                workers=policy.app_workers,
                timeout=policy.app_timeout_seconds,
                limit=limit,
            )
        )
        config = local_changes(imported, policy.main_branch, request.deployed) | config
        judge = Judge(Model(), traced)
        if for_the_model := sorted(one for one in asked if not as_check(one)):
            name = request.model or policy.judge_model or _judge_of(chosen.result(), recent, reader)
            judge = replace(judge, model=Model(name))
            judge.try_model(for_the_model[0])
            config = config | {"judge_model": judge.model.name}

    made = {
        "name": _name(placed.result(), earlier.result(), request),
        "version": version.version_name,
    }
    run = replace(placed.result(), **made, config=config, regular=not request.only)
    if request.for_main:
        _check_it_speaks_for_main(run, earlier.result(), policy)
    return Plan(
        run=run,
        project=project,
        version=version,
        judge=judge,
        workers=policy.app_workers,
        limit=limit,
        assertions=assertions,
        expected={item.id: _expected(item, recent.result(), policy) for item in items},
        readings=tuple(reader.readings.values()),
        notes=notes_on_wording(asked),
    )


def _project(target: Target) -> str:
    opik, id_ = target.opik, target.suite.project_id
    return opik.get(f"projects/{id_}", wire.Named).name if id_ else opik.default_project


def _checked(config: Mapping[str, Any]) -> dict[str, Any]:
    if taken := config.keys() & {"judge_model", *NOT_THE_USERS}:
        step = "Choose another name for it. The judge is set with --model."
        raise Blocked(f"The config key {min(taken)} is the gate's own.", step)
    return dict(config)


def _placed(run: Run, earlier: list[Run], request: RunRequest, policy: Policy) -> Run:
    of_main = {one.commit or "" for one in earlier if one.branch and is_main(one, policy)}
    origin = place_in_git(run.commit, policy.main_branch, of_main)
    origin = replace(origin, variant=request.variant.strip(), flow_run=request.flow_run)
    return replace(run, origin=origin)


def _check_it_speaks_for_main(run: Run, earlier: list[Run], policy: Policy) -> None:
    if history_of(run, earlier, policy).speaks_for_main:
        return
    if not is_main(run, policy):
        why, step = f"is on {run.branch}", "Check out main there, or set main_branch."
    elif run.modified:
        why, step = (
            "has changes that are not pushed",
            "Commit and push them, or set CI=true if they are deployed.",
        )
    else:
        why = f"is behind main, whose newest run is {on_main(earlier, policy)[0].name}"
        step = "Give the nightly --pull. If that run's commit was dropped, push a new one."
    raise Blocked(f"It was not run: the nightly's checkout {why}.", step)


def _name(run: Run, earlier: list[Run], request: RunRequest) -> str:
    """Numbered if it is taken, so that a report can tell two runs of one commit apart."""
    code = "-".join(filter(None, [run.branch, (run.commit or "")[:8], run.origin.variant]))
    name, taken = code or f"{run.created_at:%Y-%m-%d %H:%M}", {one.name for one in earlier}
    name += "-only" * bool(request.only)
    names = chain([name], (f"{name}-{number}" for number in count(2)))
    return next(one for one in names if one not in taken)


def _recent_runs(run: Run, runs: list[Run], policy: Policy, reader: SuiteReader) -> list[Run]:
    """The likely baseline first, then the newest runs."""
    history = history_of(run, runs, policy).since_accepted
    newest = [one for one in history if one.judged_items][:RECENT_RUNS]
    try:
        return [choose_runs(runs, policy, reader, run).baseline, *newest]
    except Outage:
        raise
    except Blocked:  # the run is still worth making: it may become the baseline
        return newest


def _judge_of(runs: list[Run], readings: Future[list[Reading]], reader: SuiteReader) -> str:
    """The baseline's. Its config usually says, so there is no need to wait for its items."""
    if runs and runs[0].judge_model:
        return runs[0].judge_model
    return next(filter(None, map(reader.judge_model, readings.result()[:1])), "")


def _expected(item: wire.WholeItem, recent: list[Reading], policy: Policy) -> Expected:
    own = item.execution_policy or wire.ExecutionPolicy()
    earlier_tags = (one.items[item.id].tags for one in recent if item.id in one.items)
    safety = policy.is_safety(tags_of(item).union(*earlier_tags))
    return Expected(own.runs_per_item, own.pass_threshold, safety, *lately(recent, item.id))
