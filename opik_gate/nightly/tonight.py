"""The runs that a flow makes itself. Each carries its flow run's id, and is found again by it."""

from msgspec.structs import replace

from opik_gate.decision.runs import Run
from opik_gate.errors import Blocked, NothingToVerify, NoUsableBaseline, Outage
from opik_gate.opik_api.client import TRY_AGAIN
from opik_gate.opik_api.runs import list_runs
from opik_gate.policy.model import PolicyDocument
from opik_gate.running.verdict import first_run
from opik_gate.verifying import steps as verifying
from opik_gate.verifying.result import Result
from opik_gate.verifying.target import Target


def check_there_is_an_app(policy: PolicyDocument) -> None:
    if not any(one.app for one in (policy, *policy.suites.values())):
        raise Blocked("--run has no application to run.", "Set `app` in the policy.")


def can_be_run(target: Target) -> bool:
    return bool(target.policy.rules.app) and not target.suite.plain


def already_run(target: Target, flow_run: str) -> bool:
    return _made_for(flow_run, list_runs(target.opik, target.suite)) is not None


def verify_suite(target: Target, flow_run: str) -> Result:
    """The run that this flow run made, and no other. With none, main's newest."""
    if not flow_run:
        return verifying.verify_target(target, recording=False)
    runs = list_runs(target.opik, target.suite)
    if (run := _made_for(flow_run, runs)) is None:
        raise Outage("Opik does not list the run that was just made.", TRY_AGAIN)
    target = replace(target, candidate=run)
    try:
        chosen = verifying.resolve_runs(target, listed=runs)
    except (NothingToVerify, NoUsableBaseline):
        return first_run(target, run, "Run the suite on main again, for something to compare.")
    return verifying.decide_on(target, verifying.wait_out_lag(target, chosen), recording=False)


def _made_for(flow_run: str, runs: list[Run]) -> Run | None:
    made = (run for run in runs if run.origin.flow_run == flow_run and run.status == "completed")
    return max(made, key=lambda run: run.order, default=None)
