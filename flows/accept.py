from typing import Any

from opik_gate.tasks.accept import accept_run
from opik_gate.tasks.publish import final_state, run_name
from opik_gate.tasks.secrets import secrets_from_blocks
from prefect import flow
from prefect.client.schemas.objects import State

from opik_gate.accepting.report import outline
from opik_gate.accepting.steps import not_accepted


@flow(flow_run_name=run_name("accept", "experiment_id"), persist_result=False)
def accept(experiment_id: str, reason: str, wait: int = 180) -> State[Any]:
    """Make a run its suite's baseline, which ends a hold.

    Args:
        experiment_id: The id of the run to accept.
        reason: Why its results are acceptable. It is stored with the run.
        wait: The most seconds to wait for Opik to catch up with a fresh run.
    """
    with secrets_from_blocks():
        try:
            result = accept_run(experiment_id, reason, wait)
        except Exception as error:
            result = not_accepted(error)
    return final_state(outline(result), result, completed=result.status == "accepted")
