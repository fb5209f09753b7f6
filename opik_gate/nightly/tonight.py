"""The runs that a nightly makes itself. Each carries the night's id, and is found again by it."""

from msgspec.structs import replace

from opik_gate.decision.runs import Run
from opik_gate.errors import NothingToVerify, NoUsableBaseline, Outage
from opik_gate.opik_api.client import TRY_AGAIN
from opik_gate.opik_api.runs import list_runs
from opik_gate.running.request import RunRequest
from opik_gate.running.verdict import first_run
from opik_gate.verifying import steps as verifying
from opik_gate.verifying.result import Result
from opik_gate.verifying.target import Target


def request_for(target: Target, night: str) -> RunRequest:
    tags = list(target.policy.rules.run_tags)
    return RunRequest(suite=target.suite.id, tags=tags, unattended=True, night=night)


def can_be_run(target: Target) -> bool:
    return bool(target.policy.rules.app) and not target.suite.plain


def already_run(target: Target, night: str) -> bool:
    return _made_in(night, list_runs(target.opik, target.suite)) is not None


def verify_suite(target: Target, night: str) -> Result:
    """The run that this night made, and no other. With no night, main's newest."""
    if not night:
        return verifying.verify_target(target, recording=False)
    runs = list_runs(target.opik, target.suite)
    if (run := _made_in(night, runs)) is None:
        raise Outage("Opik does not list the run that was made tonight.", TRY_AGAIN)
    target = replace(target, candidate=run)
    try:
        chosen = verifying.resolve_runs(target, listed=runs)
    except (NothingToVerify, NoUsableBaseline):
        return first_run(target, run, "This run is the baseline for the next night.")
    return verifying.decide_on(target, verifying.wait_out_lag(target, chosen), recording=False)


def _made_in(night: str, runs: list[Run]) -> Run | None:
    made = (run for run in runs if run.origin.night == night and run.status == "completed")
    return max(made, key=lambda run: run.order, default=None)
