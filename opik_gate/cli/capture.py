"""capture."""

from typing import Annotated

from typer import Argument, BadParameter, Option

from opik_gate import api
from opik_gate.cli.options import Format, Policy, Project, text
from opik_gate.cli.output import finish


def capture(
    failure: Annotated[
        list[str],
        Argument(
            metavar="[TRACE... | THREAD | DESCRIPTION]",
            help="Ids or links of traces or threads, or the failure in words.",
            show_default=False,
        ),
    ] = [],
    assertions: Annotated[
        list[str],
        text("A yes/no assertion, stored word for word. At most two.", "TEXT", "--assert"),
    ] = [],
    expected: Annotated[str, text("What should have happened, in your words.")] = "",
    expected_output: Annotated[str, text("The exact right output.")] = "",
    input: Annotated[str, text("The input, as text or JSON, in place of the trace's.")] = "",
    tags: Annotated[list[str], text("A tag, such as safety.", "TAG", "--tag")] = [],
    fields: Annotated[list[str], text("Extra item data.", "KEY=VALUE", "--field")] = [],
    suite: Annotated[str, text("The suite. Default: <project>-regressions.", "NAME")] = "",
    project: Project = "",
    guard: Annotated[
        bool, Option("--guard", help="The trace is a good one: prove that it passes.")
    ] = False,
    intermittent: Annotated[
        bool,
        Option(
            "--intermittent", help="Run the item three times: two must pass, or all for safety."
        ),
    ] = False,
    model: Annotated[
        str, text("Drafts and judges. Default: the policy's judge_model, else Opik's.", "NAME")
    ] = "",
    no_proof: Annotated[
        bool, Option("--no-proof", help="Do not check that the bad output fails.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Write nothing.")] = False,
    update: Annotated[bool, Option("--update", help="Change the item if it exists.")] = False,
    turn: Annotated[int, text("A thread's turn, from 1. Default: its last.", "N")] = 0,
    scores: Annotated[list[str], text("Select by score.", "'NAME<VALUE'", "--score")] = [],
    errors: Annotated[
        bool, Option("--errors", help="Select traces that ended in an error.")
    ] = False,
    trace_tags: Annotated[list[str], text("Select by tag.", "TAG", "--trace-tag")] = [],
    queue: Annotated[str, text("Select what is in this annotation queue.", "NAME")] = "",
    since: Annotated[str, text("Select by age, such as 12h or 7d, or from a date.", "AGE")] = "",
    limit: Annotated[int, Option(metavar="N", help="How many of the newest matches.")] = 100,
    policy: Policy = "",
    format: Format = Format.text,
) -> None:
    """Turn production failures into tests that catch them."""
    options = {name: value for name, value in locals().items() if name != "format"}
    from opik_gate.capturing.report import outline

    if not (failure or scores or errors or trace_tags or queue or since):
        raise BadParameter("name a trace, describe a failure, or select some traces")
    finish(api.capture(**options), outline, format)
