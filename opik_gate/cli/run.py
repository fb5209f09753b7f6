"""run."""

from typing import Annotated

from typer import Argument, BadParameter, Option

from opik_gate.cli.gate import finish_verdict
from opik_gate.cli.options import AllProjects, MustPass, Policy, Project, VerdictFormat, text
from opik_gate.cli.output import finish
from opik_gate.cli.signals import terminated_as_interrupted
from opik_gate.errors import Blocked
from opik_gate.running.request import RunRequest, config_of
from opik_gate.verifying.result import blocked


def run(
    suites: Annotated[
        list[str] | None,
        Argument(metavar="[SUITE]...", help="The test suites. Default: the project's only one."),
    ] = None,
    every: Annotated[bool, Option("--all", help="Every suite that has an application.")] = False,
    app: Annotated[str, text("The application. Default: the policy's.", "MODULE:FUNCTION")] = "",
    project: Project = "",
    all_projects: AllProjects = False,
    model: Annotated[
        str, text("The judge. Default: the policy's, else the baseline's.", "NAME")
    ] = "",
    tags: Annotated[list[str], text("A tag for the run.", "TAG", "--tag")] = [],
    config: Annotated[list[str], text("More of the run's config.", "KEY=VALUE")] = [],
    variant: Annotated[
        str, text("Keep a history apart, as for one model of several.", "NAME")
    ] = "",
    must_pass: MustPass = [],
    only: Annotated[
        list[str], text("Try only this item, or those with tag:NAME. It gives no verdict.", "ITEM")
    ] = [],
    no_confirm: Annotated[bool, Option("--no-confirm", help="Repeat no doubtful item.")] = False,
    no_verify: Annotated[bool, Option("--no-verify", help="Only make the run.")] = False,
    policy: Policy = "",
    format: VerdictFormat = VerdictFormat.text,
) -> None:
    """Run suites on this code, give each run its verdict, and record that."""
    names = suites or []
    several = every or len(names) > 1
    try:
        settings = config_of(config)
    except Blocked:
        raise BadParameter("write each as KEY=VALUE", param_hint="--config") from None
    if every and names:
        raise BadParameter("it takes the place of the suites' names", param_hint="--all")
    if several and (must_pass or only):
        raise BadParameter("--must-pass and --only name items of one suite, so run that by itself")
    if must_pass and no_verify:
        raise BadParameter("it needs a verdict, so leave out --no-verify", param_hint="--must-pass")
    request = RunRequest(
        suite=names[0] if names else "",
        project=project,
        app=app,
        model=model,
        tags=tags,
        config=settings,
        variant=variant,
        must_pass=must_pass,
        only=only,
        confirm=not no_confirm,
        verify=not no_verify,
    )
    if several:
        _run_several(request, names, all_projects, policy, format)
    from opik_gate.running.own_process import OwnProcess

    with terminated_as_interrupted(), OwnProcess() as application:
        from opik_gate.running.steps import run_suite

        result = run_suite(request, policy, application)
    finish_verdict(result, format)


def _run_several(
    request: RunRequest, names: list[str], all_projects: bool, policy: str, format: VerdictFormat
) -> None:
    from opik_gate.nightly.several import outline, run_several
    from opik_gate.reports.markdown import markdown_for_github
    from opik_gate.verifying.junit import junit

    try:
        with terminated_as_interrupted():
            release = run_several(request, names, all_projects, policy)
    except Exception as error:
        finish_verdict(blocked(error), format)
    finish(
        release,
        outline,
        format,
        markdown=lambda one: markdown_for_github(outline(one)),
        junit=lambda one: junit(*one.results),
    )
