"""run."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Annotated

from typer import Argument, BadParameter, Option

from opik_gate import api
from opik_gate.cli.gate import finish_verdict
from opik_gate.cli.options import MustPass, Policy, Project, VerdictFormat, text
from opik_gate.cli.signals import terminated_as_interrupted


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
    must_pass: MustPass = [],
    no_confirm: Annotated[bool, Option("--no-confirm", help="Repeat no doubtful item.")] = False,
    no_verify: Annotated[bool, Option("--no-verify", help="Only make the run.")] = False,
    policy: Policy = "",
    format: VerdictFormat = VerdictFormat.text,
) -> None:
    """Run a suite on this code, give the run its verdict, and record that."""
    pairs = [pair.partition("=") for pair in config]
    if not all(key.strip() and equals for key, equals, _ in pairs):
        raise BadParameter("write each as KEY=VALUE", param_hint="--config")
    with _printing_to_standard_error(), terminated_as_interrupted():
        result = api.run(
            suite,
            app=app,
            project=project,
            model=model,
            tags=tags,
            config={key.strip(): value for key, _, value in pairs},
            must_pass=must_pass,
            confirm=not no_confirm,
            verify=not no_verify,
            policy=policy,
        )
    finish_verdict(result, format)


@contextmanager
def _printing_to_standard_error() -> Iterator[None]:
    """So that nothing the application prints gets into the result."""
    output = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(output, 1)
        os.close(output)
