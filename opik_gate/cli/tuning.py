"""history and check-judge."""

from typing import Annotated

from typer import Option

from opik_gate.cli.options import Format, Last, PageFormat, Policy, Project, Suite, Wait
from opik_gate.cli.output import finish, or_blocked


def history(
    suite: Suite,
    last: Last = 100,
    project: Project = "",
    policy: Policy = "",
    wait: Wait = 180,
    format: PageFormat = PageFormat.text,
) -> None:
    """Show what this policy would have said on each past run."""
    from opik_gate.policy.load import load_policy
    from opik_gate.tuning.history import replay
    from opik_gate.tuning.history_report import outline, page
    from opik_gate.verifying.target import target_of_suite

    with or_blocked(format):
        target = target_of_suite(suite, project, load_policy(policy), wait)
        finish(replay(target, last), outline, format, html=page)


def check_judge(
    suite: Suite,
    score: Annotated[
        str, Option(metavar="NAME", help="The 0/1 feedback score that holds people's labels.")
    ] = "human_pass",
    set_up: Annotated[
        bool, Option("--set-up", help="Add that score to Opik's Annotate panel.")
    ] = False,
    last: Last = 100,
    project: Project = "",
    policy: Policy = "",
    wait: Wait = 180,
    format: Format = Format.text,
) -> None:
    """Measure the judge against people's labels."""
    from opik_gate.policy.load import load_policy
    from opik_gate.tuning import check_judge as steps
    from opik_gate.tuning.judge_report import outline
    from opik_gate.verifying.target import target_of_suite

    with or_blocked(format):
        target = target_of_suite(suite, project, load_policy(policy), wait)
        finish(steps.check_judge(target, score, last, set_up), outline, format)
