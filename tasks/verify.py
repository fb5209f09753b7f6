"""The tasks of verify, which the nightly runs for each suite."""

from opik_gate.tasks.step import step, suite_step
from prefect import get_client
from prefect.context import FlowRunContext

from opik_gate.policy import load
from opik_gate.verifying import steps, target


@step
def load_policy(path: str, gives_a_verdict: bool = True) -> load.LoadedPolicy:
    run = (context := FlowRunContext.get()) and context.flow_run
    if run and run.deployment_id and not path.strip():
        # A blank field in the form replaces the deployment's value, and must not mean the defaults.
        with get_client(sync_client=True) as client:
            path = client.read_deployment(run.deployment_id).parameters.get("policy") or ""
    on_a_worker = bool(run and run.work_pool_name)
    return load.load_policy(path, file_required=on_a_worker and gives_a_verdict)


find_target = step(target.find_target, "find suite")
resolve_runs = suite_step(steps.resolve_runs)
wait_out_lag = suite_step(steps.wait_out_lag)
read_items = suite_step(steps.read_items)
evaluate_criteria = suite_step(steps.evaluate_criteria)
record = suite_step(steps.record)
