from typing import Any

from opik_gate.tasks import verify as tasks
from opik_gate.tasks.notify import notify_verdict
from opik_gate.tasks.publish import final_state, publish_verdict, run_name
from opik_gate.tasks.secrets import secrets_from_blocks
from prefect import flow
from prefect.client.schemas.objects import State

from opik_gate.slack.delivery import SECRETS
from opik_gate.verifying.report import outline
from opik_gate.verifying.result import Result
from opik_gate.verifying.steps import no_verdict, not_recorded
from opik_gate.verifying.target import Target, VerifyRequest


@flow(
    name="opik-gate-verify",
    description="Give one verdict on a run. The report is under the run's Artifacts.",
    flow_run_name=run_name("verify", "suite", "candidate_id"),
    persist_result=False,
)
def verify(
    suite: str = "",
    baseline_id: str = "",
    candidate_id: str = "",
    project: str = "",
    policy: str = "",
    record: bool = False,
    post_to_slack: bool = False,
    wait: int = 180,
    must_pass: list[str] = [],
) -> State[Any]:
    """Give one verdict on a candidate run. Only Ship is a completed state.

    Args:
        suite: The test suite's name. Or paste a link to the suite, or to runs of it.
        baseline_id: The run to compare with, by id, name or link. Empty: the gate's own choice.
        candidate_id: The run to judge, by id, name or link. Empty: the suite's newest.
        project: The Opik project that the suite must be in. Empty: any.
        policy: The policy file's path. Empty: the one this deployment was set up with.
        record: Write the verdict onto the candidate in Opik.
        post_to_slack: Post the verdict to Slack too.
        wait: The most seconds to wait for Opik to catch up with a fresh run.
        must_pass: Hold unless these items pass. Give each one's id or link, or its trace's.
    """
    request = VerifyRequest(
        suite.strip(), baseline_id.strip(), candidate_id.strip(), project.strip(), wait, must_pass
    )
    with secrets_from_blocks(*(SECRETS if post_to_slack else ())):
        loaded = target = None
        try:
            loaded = tasks.load_policy(policy)
            target = tasks.find_target(request, loaded)
            result = verify_target(target, record)
        except Exception as error:
            result = no_verdict(error, request.suite, loaded, target)
        if post_to_slack:
            result = notify_verdict(result)
    publish_verdict(result, as_present_state=False)
    return final_state(outline(result), result, completed=result.status == "ship")


def verify_target(target: Target, record: bool) -> Result:
    runs = tasks.resolve_runs(target)
    runs = tasks.wait_out_lag(target, runs)
    table = tasks.read_items(target, runs)
    result = tasks.evaluate_criteria(target, table)
    return recorded(target, result) if record else result


def recorded(target: Target, result: Result) -> Result:
    try:
        return tasks.record(target, result) if result.baseline else result
    except Exception as error:
        return not_recorded(result, error)
