"""capture."""

from typing import Annotated

from typer import Argument, Option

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
    given = dict(locals())
    from opik_gate.capturing.find import find_case
    from opik_gate.capturing.prove import get_assertions, prove
    from opik_gate.capturing.report import outline
    from opik_gate.capturing.request import Request
    from opik_gate.capturing.result import not_captured
    from opik_gate.capturing.store import already_captured, read_back, store

    try:
        case = find_case(Request(**{name: given[name] for name in Request.__struct_fields__}))
        if not (result := already_captured(case)):
            test = prove(case, get_assertions(case))
            result = read_back(case, test, store(case, test))
    except Exception as error:
        result = not_captured(error)
    finish(result, outline, format)
