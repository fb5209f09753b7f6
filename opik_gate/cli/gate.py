"""verify and init. They call the plain steps, so a CI job pays for no Prefect."""

from typing import Annotated, NoReturn

from typer import Argument, BadParameter

from opik_gate import api
from opik_gate.cli.options import (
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
        Argument(
            metavar="SUITE | BASELINE CANDIDATE",
            help="A suite, or two runs. Each is a name, an id or a link.",
        ),
    ],
    candidate: Annotated[str | None, text("The run to judge. Default: the newest.", "RUN")] = None,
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
        raise BadParameter("give a suite, or a baseline and a candidate")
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


def finish_verdict(result: Result, format: VerdictFormat) -> NoReturn:
    from opik_gate.reports.markdown import markdown_for_github
    from opik_gate.verifying.junit import junit
    from opik_gate.verifying.report import outline

    finish(
        result, outline, format, markdown=lambda one: markdown_for_github(outline(one)), junit=junit
    )


def init() -> None:
    """Write a commented policy file to start from, or refresh an existing one's schema."""
    from opik_gate.policy.init import init_policy
    from opik_gate.running.checkout import trunk

    with or_blocked():
        write(f"{init_policy(trunk())}\n")
