"""The tasks of verify, which the nightly shares."""

from opik_gate.tasks.memory import recall
from opik_gate.tasks.step import step
from prefect.context import FlowRunContext

from opik_gate.nightly.steps import with_standing_baseline
from opik_gate.policy import load
from opik_gate.verifying import steps as verify


@step
def load_policy(path: str) -> load.LoadedPolicy:
    context = FlowRunContext.get()
    on_worker = bool(context and context.flow_run and context.flow_run.work_pool_name)
    return load.load_policy(path, file_required=on_worker)


@step
def resolve_runs(request: verify.Request, policy: load.LoadedPolicy) -> verify.Plan:
    """Agree with the nightly on a suite that it remembers, but never move its baseline."""
    plan = verify.resolve_runs(request, policy)
    memory = None if request.baseline_id else recall(plan.reader.suite.id)
    return with_standing_baseline(plan, memory)[0] if memory else plan


wait_out_lag = step(verify.wait_out_lag)
read_items = step(verify.read_items)
evaluate_criteria = step(verify.evaluate_criteria)
record_verdict = step(verify.record_verdict, "record")
