"""run."""

from typing import Annotated

from typer import Argument, BadParameter, Option

from opik_gate.cli.gate import finish_verdict
from opik_gate.cli.options import MustPass, Policy, Project, VerdictFormat, text
from opik_gate.cli.signals import terminated_as_interrupted
from opik_gate.running.request import RunRequest


def run(
    suite: Annotated[
        str, Argument(metavar="[SUITE]", help="The test suite. Default: the project's only one.")
    ] = "",
    app: Annotated[str, text("The application. Default: the policy's.", "MODULE:FUNCTION")] = "",
    project: Project = "",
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
    """Run a suite on this code, give the run its verdict, and record that."""
    pairs = [pair.partition("=") for pair in config]
    if not all(key.strip() and equals for key, equals, _ in pairs):
        raise BadParameter("write each as KEY=VALUE", param_hint="--config")
    if must_pass and no_verify:
        raise BadParameter("it needs a verdict, so leave out --no-verify", param_hint="--must-pass")
    request = RunRequest(
        suite=suite,
        project=project,
        app=app,
        model=model,
        tags=tags,
        config={key.strip(): value for key, _, value in pairs},
        variant=variant,
        must_pass=must_pass,
        only=only,
        confirm=not no_confirm,
        verify=not no_verify,
    )
    from opik_gate.running.own_process import OwnProcess

    with terminated_as_interrupted(), OwnProcess() as application:
        from opik_gate.running.steps import run_suite

        result = run_suite(request, policy, application)
    finish_verdict(result, format)
