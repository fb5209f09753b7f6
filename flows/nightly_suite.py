"""How a night runs its suites: in turn in its own process, or as flow runs on a pool."""

from collections.abc import Sequence
from typing import Any

from opik_gate.tasks import run as tasks
from opik_gate.tasks.connection import is_deployed, on_a_pool
from opik_gate.tasks.nightly import already_run
from opik_gate.tasks.pool import run_on_the_pool, showing_life
from opik_gate.tasks.publish import NotPassed, publish_report
from opik_gate.tasks.secrets import secrets_from_blocks
from opik_gate.tasks.verify import load_policy
from prefect import flow
from prefect.client.schemas.objects import State
from prefect.runtime import flow_run
from prefect.states import Completed, Failed

from opik_gate.errors import Blocked, as_blocked
from opik_gate.judging.model import JUDGE_KEYS
from opik_gate.running.own_process import OwnProcess, each_in_its_own_process
from opik_gate.running.request import RunRequest
from opik_gate.verifying.report import outline
from opik_gate.verifying.result import blocked
from opik_gate.verifying.target import Target


def run_suites(targets: Sequence[Target], night: str, policy: str) -> dict[str, Blocked]:
    """By suite id, why each was not run. A failure is that suite's alone."""
    if on_a_pool():
        return run_on_the_pool(targets, night, policy)
    failures: dict[str, Blocked] = {}

    def attempt(target: Target, application: OwnProcess) -> None:
        try:
            _run(target, night, application, is_a_retry=flow_run.run_count > 1)
        except Exception as error:
            failures[target.suite.id] = as_blocked(error)

    with secrets_from_blocks(*JUDGE_KEYS):
        each_in_its_own_process(attempt, targets)
    return failures


@flow(
    name="opik-gate-nightly-suite",
    description="One suite's run, for a nightly on a work pool. The nightly starts it.",
    persist_result=False,
)
def nightly_suite(suite_id: str, night: str, policy: str = "") -> State[Any]:
    try:
        with secrets_from_blocks(*JUDGE_KEYS), OwnProcess() as application:
            target = tasks.find_target(RunRequest(suite=suite_id), load_policy(policy))
            with showing_life(target):
                _run(target, night, application, is_a_retry=True)
    except Exception as error:
        cause = as_blocked(error)
        publish_report(outline(blocked(cause)))  # only this quotes the application
        message = f"{cause.reason} {cause.next_step}"
        return Failed(name="Blocked", message=message, data=NotPassed(message, cause))
    return Completed()


def _run(target: Target, night: str, application: OwnProcess, is_a_retry: bool) -> None:
    if not (is_a_retry and already_run(target, night)):
        request = RunRequest(
            suite=target.suite.id,
            tags=list(target.policy.rules.run_tags),
            flow_run=night,
            for_main=True,
            deployed=is_deployed(),
        )
        tasks.make_run(target, tasks.prepare(target, request, application), request, application)
