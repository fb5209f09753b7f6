"""Options that several commands share."""

from enum import StrEnum
from typing import Annotated

from typer import Argument, Option


class Format(StrEnum):
    text = "text"
    json = "json"


class VerdictFormat(StrEnum):
    text = "text"
    json = "json"
    markdown = "markdown"
    junit = "junit"


class PageFormat(StrEnum):
    text = "text"
    json = "json"
    html = "html"


def text(help: str, metavar: str = "TEXT", *names: str) -> object:
    return Option(*names, metavar=metavar, help=help, show_default=False)


Suite = Annotated[str, Argument(metavar="SUITE", help="The test suite's name, id or link.")]
Policy = Annotated[str, text("The policy file. Default: the repository's.", "PATH")]
Project = Annotated[str, text("The Opik project.", "NAME")]
Projects = Annotated[list[str], text("Only this project's suites.", "NAME", "--project")]
AllProjects = Annotated[
    bool, Option("--all-projects", help="Run or record the suites of every project.")
]
Run = Annotated[bool, Option("--run", help="The nightly first runs each suite that has an app.")]
Pull = Annotated[bool, Option("--pull", help="The nightly first fast-forwards the checkout.")]
Suites = Annotated[list[str], text("Only this suite.", "NAME", "--suite")]
Record = Annotated[bool, Option("--record", help="Write the verdict onto the candidate in Opik.")]
Wait = Annotated[
    int, Option(min=0, metavar="SECONDS", help="The longest wait for Opik to catch up with a run.")
]
Last = Annotated[int, Option(min=1, metavar="N", help="How many of the newest runs to read.")]
Cron = Annotated[str, Option(metavar="CRON", help="When the nightly runs.")]
Timezone = Annotated[str, Option(metavar="ZONE", help="The schedule's time zone.")]
MustPass = Annotated[
    list[str], text("Hold unless this item passes: its id or link, or its source trace's.", "ITEM")
]
NoRecord = Annotated[
    bool, Option("--no-record", help="Do not let the nightly write its verdicts into Opik.")
]
DEFAULT_CRON = "0 3 * * *"
