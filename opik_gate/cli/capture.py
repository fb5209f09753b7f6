"""capture."""

from typing import Annotated

from typer import Argument, Option

from opik_gate import api
from opik_gate.cli.options import Format, Project, text
from opik_gate.cli.output import finish


def capture(
    failure: Annotated[
        str, Argument(metavar="TRACE_ID | DESCRIPTION", help="A trace's id or link, or words.")
    ],
    assertions: Annotated[
        list[str],
        text("A yes/no assertion, stored word for word. At most two.", "TEXT", "--assert"),
    ] = [],
    expected: Annotated[str, text("What should have happened, in your words.")] = "",
    expected_output: Annotated[str, text("The exact right output.")] = "",
    input: Annotated[str, text("The prompt, if there is no trace or it recorded none.")] = "",
    tags: Annotated[list[str], text("A tag, such as safety.", "TAG", "--tag")] = [],
    fields: Annotated[list[str], text("Extra item data.", "KEY=VALUE", "--field")] = [],
    suite: Annotated[str, text("The suite. Default: <project>-regressions.", "NAME")] = "",
    project: Project = "",
    intermittent: Annotated[
        bool, Option("--intermittent", help="Run the item three times and require two passes.")
    ] = False,
    model: Annotated[str, text("The model that drafts and judges. Default: Opik's.", "NAME")] = "",
    no_proof: Annotated[
        bool, Option("--no-proof", help="Do not check that the bad output fails.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Write nothing.")] = False,
    format: Format = Format.text,
) -> None:
    """Turn a production failure into a test that catches it."""
    from opik_gate.capturing.report import outline

    result = api.capture(
        failure,
        assertions=assertions,
        expected=expected,
        expected_output=expected_output,
        input=input,
        tags=tags,
        fields=fields,
        suite=suite,
        project=project,
        intermittent=intermittent,
        model=model,
        no_proof=no_proof,
        dry_run=dry_run,
    )
    finish(result, outline, format)
