"""verify, accept and init. They call the plain steps, so a CI job pays for no Prefect."""

from typing import Annotated

from typer import Argument, BadParameter

from opik_gate.cli.options import Format, Policy, Project, Record, VerdictFormat, Wait, text
from opik_gate.cli.output import finish, or_blocked


def verify(
    target: Annotated[
        list[str],
        Argument(metavar="SUITE | BASELINE_ID CANDIDATE_ID", help="A suite, or two runs' ids."),
    ],
    candidate: Annotated[str | None, text("The run to judge. Default: the newest.", "ID")] = None,
    project: Project = "",
    policy: Policy = "",
    record: Record = False,
    wait: Wait = 180,
    format: VerdictFormat = VerdictFormat.text,
) -> None:
    """Give one verdict on a candidate run."""
    # An unset shell variable must not quietly mean the newest run, which may be someone else's.
    named = [*target, *([] if candidate is None else [candidate])]
    if len(named) > 2 or not all(map(str.strip, named)):
        raise BadParameter("give a suite, or a baseline id and a candidate id")
    from opik_gate.policy.load import load_policy
    from opik_gate.reports.markdown import markdown
    from opik_gate.verifying import steps
    from opik_gate.verifying.junit import junit
    from opik_gate.verifying.report import outline

    suite, *ids = ("", *target) if len(target) == 2 else (target[0], "", candidate or "")
    request = steps.Request(suite, ids[0], ids[1], project, wait)
    loaded = plan = result = None
    try:
        loaded = load_policy(policy)
        plan = steps.resolve_runs(request, loaded)
        steps.wait_out_lag(plan)
        result = steps.evaluate_criteria(steps.read_items(plan))
        if record:
            result = steps.record_verdict(plan, result)
    except Exception as error:
        result = steps.after_failure(error, suite, loaded, plan, result)
    finish(result, outline, format, markdown=lambda one: markdown(outline(one)), junit=junit)


def accept(
    experiment_id: Annotated[str, Argument(metavar="EXPERIMENT_ID", help="The run to accept.")],
    reason: Annotated[str, text("Why its results are acceptable.")],
    wait: Wait = 180,
    format: Format = Format.text,
) -> None:
    """Make a run its suite's baseline, which ends a nightly hold."""
    from opik_gate.accepting.report import outline
    from opik_gate.accepting.steps import accept_run, not_accepted

    try:
        result = accept_run(experiment_id, reason, wait)
    except Exception as error:
        result = not_accepted(error)
    finish(result, outline, format)


def init() -> None:
    """Write a commented policy file with the defaults. Never overwrites."""
    from opik_gate.policy.init import init_policy

    with or_blocked():
        print(f"Wrote {init_policy()}")
