"""Everything that can be checked before a run is made, so that bad input leaves nothing behind."""

from collections.abc import Mapping
from datetime import UTC, datetime
from itertools import chain, count
from typing import Any

from msgspec import Struct

from opik_gate.capturing.model import Model
from opik_gate.decision.baseline import choose_runs
from opik_gate.decision.comparison import check_named_items
from opik_gate.decision.confirm import RECENT_RUNS, Expected, lately
from opik_gate.decision.history import history_of
from opik_gate.decision.items import Reading
from opik_gate.decision.runs import Run
from opik_gate.errors import Blocked, Outage
from opik_gate.opik_api import wire
from opik_gate.opik_api.reader import SuiteReader
from opik_gate.opik_api.runs import NOT_THE_USERS, list_runs
from opik_gate.opik_api.sdk import id_helpers
from opik_gate.opik_api.trials import source_trace_of, tags_of
from opik_gate.opik_api.versions import items_to_run
from opik_gate.policy.model import Policy
from opik_gate.running.application import app_for, load_app
from opik_gate.running.call import Call
from opik_gate.running.checkout import describe_checkout
from opik_gate.verifying.target import Target


class Request(Struct, frozen=True, kw_only=True):
    app: Any
    model: str
    tags: list[str]
    config: Mapping[str, Any]
    confirm: bool


class Plan(Struct, frozen=True, kw_only=True):
    run: Run
    project: str
    version: wire.Version
    judge: str
    tests: dict[str, tuple[wire.WholeItem, Call]]
    expected: dict[str, Expected]
    readings: tuple[Reading, ...]  # of earlier runs, which verifying will want again


def prepare(target: Target, request: Request) -> Plan:
    opik, suite, policy = target.opik, target.suite, target.policy.rules
    if suite.plain:
        raise Blocked(
            f"'{suite.name}' is a plain dataset, and its metrics are in your own code.",
            "Run it with `opik.evaluate`, then use `opik-gate verify`.",
        )
    config = describe_checkout(policy.main_branch) | _checked(request.config)
    named_app = request.app or policy.app
    app = load_app(named_app)
    version, items = items_to_run(opik, suite)
    check_named_items(target.must_pass, {item.id: source_trace_of(item) for item in items})
    timeout = policy.app_timeout_seconds
    tests = {item.id: (item, Call(app_for(app, item), item, timeout)) for item in items}

    run_id, now = id_helpers.generate_id(), datetime.now(UTC)
    run = Run(run_id, "", suite.id, now, version.version_name, suite.project_id, config)
    reader, earlier = target.reader(), list_runs(opik, suite)
    recent = reader.read(_recent_runs(run, earlier, policy, reader))
    judge = Model(request.model or policy.judge_model or _judge_of(recent, reader))
    if any(item.assertions for item in items):
        judge.check()

    config["judge_model"] = judge.name
    if isinstance(named_app, str):  # one commit can hold several applications
        config["app"] = named_app
    project = suite.project_id and opik.get(f"projects/{suite.project_id}", wire.Named).name
    return Plan(
        run=Run(run_id, _name(run, earlier), suite.id, now, run.version, suite.project_id, config),
        project=project or opik.default_project,
        version=version,
        judge=judge.name,
        tests=tests,
        expected={item.id: _expected(item, recent, policy) for item in items},
        readings=tuple(reader.readings.values()),
    )


def _checked(config: Mapping[str, Any]) -> dict[str, Any]:
    if taken := config.keys() & {"judge_model", *NOT_THE_USERS}:
        step = "Choose another name for it. The judge is set with --model."
        raise Blocked(f"The config key {min(taken)} is the gate's own.", step)
    return dict(config)


def _name(run: Run, earlier: list[Run]) -> str:
    """Numbered if it is taken, so that a report can tell two runs of one commit apart."""
    code = "-".join(filter(None, [run.branch, (run.commit or "")[:8]]))
    name, taken = code or f"{run.created_at:%Y-%m-%d %H:%M}", {one.name for one in earlier}
    names = chain([name], (f"{name}-{number}" for number in count(2)))
    return next(one for one in names if one not in taken)


def _recent_runs(run: Run, runs: list[Run], policy: Policy, reader: SuiteReader) -> list[Run]:
    """The likely baseline first, then the newest runs."""
    try:
        choice = choose_runs(runs, policy, reader, run)
    except Outage:
        raise
    except Blocked:  # the run is still worth making: it may become the baseline
        return [one for one in history_of(run, runs, policy) if one.judged_items][:RECENT_RUNS]
    return [choice.baseline, *[one for one in choice.history if one.judged_items][:RECENT_RUNS]]


def _judge_of(recent: list[Reading], reader: SuiteReader) -> str:
    return (reader.judge_model(recent[0]) or "") if recent else ""


def _expected(item: wire.WholeItem, recent: list[Reading], policy: Policy) -> Expected:
    own = item.execution_policy or wire.ExecutionPolicy()
    earlier_tags = (one.items[item.id].tags for one in recent if item.id in one.items)
    safety = policy.is_safety(tags_of(item).union(*earlier_tags))
    return Expected(own.runs_per_item, own.pass_threshold, safety, *lately(recent, item.id))
