"""The steps of verify."""

from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import replace

from opik_gate.concurrency import in_parallel
from opik_gate.decision.choice import Choice, Wanted, choose_runs, likely_pair
from opik_gate.decision.comparability import check_comparable, check_same_judge
from opik_gate.decision.comparison import Comparison, Side
from opik_gate.decision.runs import VERDICT_KEY, Figures, Reading, Run, Suite, trace_figures
from opik_gate.decision.verdict import decide
from opik_gate.errors import Blocked, as_blocked
from opik_gate.opik_api.client import Opik, connect
from opik_gate.opik_api.reader import SuiteReader
from opik_gate.opik_api.runs import add_to_config, get_run, list_runs
from opik_gate.opik_api.suites import find_project, find_suite, get_suite
from opik_gate.policy.load import LoadedPolicy
from opik_gate.policy.model import Policy
from opik_gate.verifying.result import Result, SuiteUsed, blocked


class Request(Struct, frozen=True):
    """A suite, a suite and a candidate, or two runs."""

    suite: str = ""
    baseline_id: str = ""
    candidate_id: str = ""
    project: str = ""
    wait: float = 180


class Plan(Struct, frozen=True):
    """A suite's runs and policy, before any run is read."""

    reader: SuiteReader
    policy: LoadedPolicy
    runs: list[Run]
    wanted: Wanted = Wanted()


class Gathered(Struct, frozen=True):
    plan: Plan
    choice: Choice
    comparison: Comparison


def resolve_runs(request: Request, policy: LoadedPolicy) -> Plan:
    if not (request.candidate_id if request.baseline_id else request.suite or request.candidate_id):
        raise Blocked(
            "Nothing was named to verify.", "Name a suite, or a baseline and a candidate."
        )
    opik = connect()
    project = find_project(opik, request.project) if request.project else None
    ids = (request.baseline_id, request.candidate_id)
    named = in_parallel(lambda id_: get_run(opik, id_) if id_ else None, ids)
    if request.suite:
        suite = find_suite(opik, request.suite, project)
    else:
        suite = get_suite(opik, next(run for run in reversed(named) if run).suite_id, project)
    baseline, candidate = (run and _of_suite(run, suite) for run in named)
    if baseline and candidate and baseline.id == candidate.id:
        raise Blocked(
            "The baseline and the candidate are the same run.", "Name two different runs."
        )
    return replace(
        plan_suite(opik, suite, policy, request.wait), wanted=Wanted(baseline, candidate)
    )


def plan_suite(opik: Opik, suite: Suite, policy: LoadedPolicy, wait: float) -> Plan:
    policy = policy.for_suite(suite.name)
    reader = SuiteReader(opik, suite, policy.rules.subgroup_key, wait)
    return Plan(reader, policy, list_runs(opik, suite))


def wait_out_lag(plan: Plan) -> None:
    """Only reading a run shows whether it lags. The reader keeps what it read."""
    plan.reader.read_many(likely_pair(plan.runs, plan.wanted, plan.policy.rules))


def choose(plan: Plan, now: datetime) -> Choice:
    return choose_runs(plan.runs, plan.wanted, plan.policy.rules, plan.reader.read, now)


def read_items(plan: Plan) -> Gathered:
    now = datetime.now(UTC)
    return gather(plan, choose(plan, now), now)


def gather(plan: Plan, choice: Choice, now: datetime) -> Gathered:
    reader, policy, pair = plan.reader, plan.policy.rules, [choice.baseline, choice.candidate]
    baseline, candidate = readings = reader.read_many(pair)
    check_comparable(baseline, candidate, policy, choice.standing)
    figures = _figures(reader, readings, policy)
    judges = in_parallel(reader.judge_model, pair)
    check_same_judge(judges[0], judges[1], choice.candidate, choice.standing)
    old, new = (Side(*side) for side in zip(readings, figures, judges, strict=True))
    older = reader.read_many(choice.older_runs)
    return Gathered(plan, choice, Comparison(old, new, older, policy, now.astimezone(UTC).date()))


def _figures(reader: SuiteReader, readings: list[Reading], policy: Policy) -> list[Figures]:
    runs, by_trace = [reading.run for reading in readings], list(map(trace_figures, readings))
    cost_matters = policy.cost_per_item_max_increase is not False
    if policy.measure == "trace":
        return in_parallel(reader.trace_figures, runs) if cost_matters else by_trace
    if not cost_matters and policy.latency_p90_max_increase is False:
        return by_trace
    by_app = [figures for figures in in_parallel(reader.app_figures, runs) if figures]
    return by_app if len(by_app) == len(runs) else by_trace


def evaluate_criteria(gathered: Gathered) -> Result:
    reader, policy = gathered.plan.reader, gathered.plan.policy
    return decide(
        gathered.comparison, gathered.choice, reader.suite, policy.used, reader.opik.links
    )


def record_verdict(plan: Plan, result: Result) -> Result:
    if not (result.baseline and result.candidate):
        return result  # blocked is never recorded
    verdict = {
        "status": result.status,
        "policy": plan.policy.used.values,
        "failed": result.failed,
        "at": datetime.now(UTC),
        "baseline_id": result.baseline.experiment_id,
    }
    add_to_config(plan.reader.opik, result.candidate.experiment_id, VERDICT_KEY, verdict)
    return replace(result, recorded=True)


def after_failure(
    error: Exception,
    name: str,
    policy: LoadedPolicy | None,
    plan: Plan | None = None,
    verdict: Result | None = None,
) -> Result:
    """A failure before the verdict blocks. One after it, in recording, leaves it standing."""
    if verdict:
        note = f"The verdict was not recorded: {as_blocked(error).reason}"
        return replace(verdict, notes=[*verdict.notes, note])
    if plan:
        return blocked(
            error, plan.policy.used, SuiteUsed(plan.reader.suite.name, plan.reader.suite.id)
        )
    used = policy.for_suite(name).used if policy else None
    return blocked(error, used, SuiteUsed(name) if name else None)


def _of_suite(run: Run, suite: Suite) -> Run:
    if run.suite_id != suite.id:
        raise Blocked(
            f"The run {run.label} is of another suite than '{suite.name}'.",
            "Name two runs of the same suite.",
        )
    return replace(run, project_id=run.project_id or suite.project_id)
