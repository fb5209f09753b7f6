from typing import Any

from msgspec.structs import replace
from opik_gate.flows.verify import verify_target
from opik_gate.tasks.accept import list_what_it_forgives, store
from opik_gate.tasks.publish import final_state, publish_report, publish_verdict, run_name
from opik_gate.tasks.secrets import secrets_from_blocks
from opik_gate.tasks.verify import find_target, load_policy
from prefect import flow
from prefect.client.schemas.objects import State

from opik_gate.accepting.report import outline
from opik_gate.accepting.result import not_accepted
from opik_gate.verifying.steps import no_verdict
from opik_gate.verifying.target import Target, VerifyRequest


@flow(
    name="opik-gate-accept",
    description="Make a run its suite's baseline, which forgives its failures and ends a hold.",
    flow_run_name=run_name("accept", "experiment_id"),
    persist_result=False,
)
def accept(
    experiment_id: str, reason: str, wait: int = 180, include_safety: bool = False, policy: str = ""
) -> State[Any]:
    """Make a run its suite's baseline, forgiving its failing items, its latency and its cost.

    Args:
        experiment_id: The run to accept: its id, its name or a link to it.
        reason: Why its results are acceptable. It is stored with the run.
        wait: The most seconds to wait for Opik to catch up with a fresh run.
        include_safety: Forgive its failing safety items too. Otherwise such a run is refused.
        policy: The policy file's path. Empty: the one this deployment was set up with.
    """
    with secrets_from_blocks():
        try:
            target = find_target(
                VerifyRequest(candidate_id=experiment_id, wait=wait), load_policy(policy)
            )
            result = store(target, list_what_it_forgives(target, reason), include_safety)
        except Exception as error:
            result = not_accepted(error)
        publish_report(outline(result))
        if result.status == "accepted":
            _update_the_suites_card(target)
    return final_state(outline(result), result, completed=result.status == "accepted")


def _update_the_suites_card(target: Target) -> None:
    """With the nightly's verdict, since the accepted run need not be main's newest."""
    target = replace(target, baseline=None, candidate=None, main_only=True)
    try:
        verdict = verify_target(target, record=False)
    except Exception as error:
        verdict = no_verdict(error, target.suite.name, target.policy, target)
    publish_verdict(verdict, as_present_state=True)
