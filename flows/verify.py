from typing import Any

from opik_gate.tasks import verify as tasks
from opik_gate.tasks.notify import notify_verdict
from opik_gate.tasks.publish import final_state, publish_verdict, run_name
from opik_gate.tasks.secrets import secrets_from_blocks
from prefect import flow
from prefect.client.schemas.objects import State

from opik_gate.slack.delivery import SECRETS
from opik_gate.verifying.report import outline
from opik_gate.verifying.steps import Request, after_failure


@flow(flow_run_name=run_name("verify", "suite", "candidate_id"), persist_result=False)
def verify(
    suite: str = "",
    baseline_id: str = "",
    candidate_id: str = "",
    project: str = "",
    policy: str = "",
    record: bool = False,
    post_to_slack: bool = False,
    wait: int = 180,
) -> State[Any]:
    """Give one verdict on a candidate run. Only Ship is a completed state.

    Args:
        suite: The test suite's name. Leave it empty if you give both run ids.
        baseline_id: The run to compare with. Empty: the standing baseline, else the run before.
        candidate_id: The run to judge. Empty: the suite's newest.
        project: The Opik project that the suite must be in. Empty: any.
        policy: The policy file's path. Empty: the one this deployment was set up with.
        record: Write the verdict into the candidate's config in Opik.
        post_to_slack: Post the verdict to Slack too.
        wait: The most seconds to wait for Opik to catch up with a fresh run.
    """
    request = Request(
        suite.strip(), baseline_id.strip(), candidate_id.strip(), project.strip(), wait
    )
    with secrets_from_blocks(*SECRETS * post_to_slack):
        loaded = plan = result = None
        try:
            loaded = tasks.load_policy(policy)
            plan = tasks.resolve_runs(request, loaded)
            tasks.wait_out_lag(plan)
            result = tasks.evaluate_criteria(tasks.read_items(plan))
            if record:
                result = tasks.record_verdict(plan, result)
        except Exception as error:
            result = after_failure(error, request.suite, loaded, plan, result)
        if post_to_slack:
            result = notify_verdict(result)
    publish_verdict(result)
    return final_state(outline(result), result, completed=result.status == "ship")
