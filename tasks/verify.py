"""The tasks of verify."""

from opik_gate.tasks.connection import ask_prefect, on_a_pool, this_flow_run
from opik_gate.tasks.step import step, suite_step
from prefect import get_client

from opik_gate.policy import load
from opik_gate.verifying import steps, target


@step
def load_policy(path: str, gives_a_verdict: bool = True) -> load.LoadedPolicy:
    # A blank field in the form replaces the deployment's value, and must not mean the defaults.
    path = path.strip() or _deployments_policy() or ""
    return load.load_policy(path, file_required=on_a_pool() and gives_a_verdict)


def is_another_policy(path: str) -> bool:
    """Whether a person named another file than the one that would be used otherwise."""
    if not path.strip() or ((run := this_flow_run()) and run.auto_scheduled):
        return False
    deployed = _deployments_policy()
    named, usual = (load.find_policy(one) for one in (path, deployed))
    if named and usual:
        return named.resolve() != usual.resolve()
    return deployed is not None


def _deployments_policy() -> str | None:
    """None outside a deployment."""
    if not ((run := this_flow_run()) and (deployment_id := run.deployment_id)):
        return None
    with get_client(sync_client=True) as client:
        deployment = ask_prefect(lambda: client.read_deployment(deployment_id))
    return str(deployment.parameters.get("policy") or "")


find_target = step(target.find_target, "find suite")
resolve_runs = suite_step(steps.resolve_runs)
wait_out_lag = suite_step(steps.wait_out_lag)
read_items = suite_step(steps.read_items)
evaluate_criteria = suite_step(steps.evaluate_criteria)
record = suite_step(steps.record)
