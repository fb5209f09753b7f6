from typing import Any

from opik_gate.tasks.accept import list_what_it_forgives, store
from opik_gate.tasks.publish import final_state, publish_report, run_name
from opik_gate.tasks.secrets import secrets_from_blocks
from opik_gate.tasks.verify import find_target, load_policy
from prefect import flow
from prefect.client.schemas.objects import State

from opik_gate.accepting.report import outline
from opik_gate.accepting.result import not_accepted
from opik_gate.verifying.steps import Request


@flow(
    name="opik-gate-accept", flow_run_name=run_name("accept", "experiment_id"), persist_result=False
)
def accept(
    experiment_id: str, reason: str, wait: int = 180, include_safety: bool = False, policy: str = ""
) -> State[Any]:
    """Make a run its suite's baseline, forgiving its failing items, its latency and its cost.

    Args:
        experiment_id: The id of the run to accept.
        reason: Why its results are acceptable. It is stored with the run.
        wait: The most seconds to wait for Opik to catch up with a fresh run.
        include_safety: Forgive its failing safety items too. Otherwise such a run is refused.
        policy: The policy file's path. Empty: the one this deployment was set up with.
    """
    with secrets_from_blocks():
        try:
            target = find_target(
                Request(candidate_id=experiment_id, wait=wait), load_policy(policy)
            )
            result = store(target, list_what_it_forgives(target, reason), include_safety)
        except Exception as error:
            result = not_accepted(error)
    publish_report("accept", outline(result))
    return final_state(outline(result), result, completed=result.status == "accepted")
