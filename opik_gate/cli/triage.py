"""status, waive and accept: the morning after a red night."""

from typing import Annotated

from typer import Argument, Option

from opik_gate import api
from opik_gate.cli.options import Format, PageFormat, Policy, Projects, Suites, Wait, text
from opik_gate.cli.output import finish, or_blocked


def status(
    projects: Projects = [],
    suites: Suites = [],
    policy: Policy = "",
    wait: Wait = 180,
    format: PageFormat = PageFormat.text,
) -> None:
    """Show every suite's verdict now. Writes and posts nothing."""
    from opik_gate.nightly import status as steps
    from opik_gate.policy.load import load_policy

    with or_blocked(format):
        suites_now = steps.status(projects, suites, load_policy(policy), wait)
        finish(suites_now, steps.outline, format, html=steps.page)


def waive(
    items: Annotated[list[str], Argument(metavar="ITEM...", help="Each item's id or link.")],
    reason: Annotated[str, text("Why the failure is acceptable for now.")],
    owner: Annotated[str, text("Who will fix it.")],
    until: Annotated[str, text("The waiver's last day, in UTC.", "DATE")],
    policy: Policy = "",
    format: Format = Format.text,
) -> None:
    """Let a failing item through for a while, by adding a waiver to the policy file."""
    from opik_gate.policy.load import load_policy
    from opik_gate.waiving import steps
    from opik_gate.waiving.report import outline

    with or_blocked(format):
        finish(steps.waive(items, reason, owner, until, load_policy(policy)), outline, format)


def accept(
    experiment_id: Annotated[str, Argument(metavar="RUN", help="The run's id, name or link.")],
    reason: Annotated[str, text("Why its results are acceptable.")],
    include_safety: Annotated[
        bool, Option("--include-safety", help="Forgive its failing safety items too.")
    ] = False,
    policy: Policy = "",
    wait: Wait = 180,
    format: Format = Format.text,
) -> None:
    """Make a run its suite's baseline, which forgives its failures and ends a hold."""
    from opik_gate.accepting.report import outline

    result = api.accept(
        experiment_id, reason, include_safety=include_safety, policy=policy, wait=wait
    )
    finish(result, outline, format)
