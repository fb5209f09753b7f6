"""verify, accept and init. They call the plain steps, so a CI job pays for no Prefect."""

from typing import Annotated

from typer import Argument, BadParameter, Option

from opik_gate import api
from opik_gate.cli.options import (
    Format,
    MustPass,
    Policy,
    Project,
    Record,
    VerdictFormat,
    Wait,
    text,
)
from opik_gate.cli.output import finish, or_blocked, write
from opik_gate.verifying.result import Result


def verify(
    target: Annotated[
        list[str],
        Argument(metavar="SUITE | BASELINE_ID CANDIDATE_ID", help="A suite, or two runs' ids."),
    ],
    candidate: Annotated[str | None, text("The run to judge. Default: the newest.", "ID")] = None,
    project: Project = "",
    policy: Policy = "",
    must_pass: MustPass = [],
    record: Record = False,
    wait: Wait = 180,
    format: VerdictFormat = VerdictFormat.text,
) -> None:
    """Give one verdict on a candidate run."""
    # An unset shell variable must not quietly mean the newest run, which may be someone else's.
    named = [*target, *([] if candidate is None else [candidate])]
    if len(named) > 2 or not all(map(str.strip, named)):
        raise BadParameter("give a suite, or a baseline id and a candidate id")
    suite, baseline_id, candidate_id = (
        ("", *target) if target[1:] else (target[0], "", candidate or "")
    )
    result = api.verify(
        suite,
        baseline_id=baseline_id,
        candidate_id=candidate_id,
        project=project,
        policy=policy,
        must_pass=must_pass,
        record=record,
        wait=wait,
    )
    finish_verdict(result, format)


def finish_verdict(result: Result, format: VerdictFormat) -> None:
    from opik_gate.reports.markdown import markdown
    from opik_gate.verifying.junit import junit
    from opik_gate.verifying.report import outline

    finish(result, outline, format, markdown=lambda one: markdown(outline(one)), junit=junit)


def accept(
    experiment_id: Annotated[str, Argument(metavar="EXPERIMENT_ID", help="The run to accept.")],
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


def init() -> None:
    """Write a commented policy file to start from. Never overwrites."""
    from opik_gate.policy.init import init_policy

    with or_blocked():
        write(f"Wrote {init_policy()}\n")
