"""What a report says, apart from how the terminal, Markdown or Slack shows it."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

Mark = Literal["pass", "FAIL", "skip", "info"]

MOST_ENTRIES = 10
# Controls could drive a terminal or break XML; direction overrides could disguise a verdict.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


class Entry(Struct):
    title: str
    details: list[str] = []
    url: str | None = None
    step: str = ""  # our own words, with commands in backticks; `url` belongs to it


class Section(Struct):
    title: str
    entries: list[Entry]
    total: int
    lead: str = ""  # what its entries share

    @property
    def heading(self) -> str:
        return f"{self.title} ({self.total:,})"

    @property
    def more(self) -> str:
        cut = self.total - len(self.entries)
        return f"and {cut:,} more" if cut else ""

    def cut_to(self, most: int) -> "Section":
        return replace(self, entries=self.entries[:most])


class Line(Struct):
    cells: list[str]
    note: str = ""
    url: str | None = None  # of what the second cell names


class Outline(Struct, kw_only=True):
    status: str
    title: str
    facts: list[str] = []
    columns: list[str] = []
    lines: list[Line] = []
    sections: list[Section] = []
    notes: list[str] = []
    link: tuple[str, str] | None = None
    next_step: str = ""
    next_url: str | None = None

    @property
    def badge(self) -> str:
        return self.status.replace("_", " ").upper()


def sections(*kinds: tuple[str, Sequence[Any], Callable[[Any], Entry]]) -> list[Section]:
    """Each kind is a title, its things, and how to show one. Empty kinds are left out."""
    return [
        Section(title, [show(thing) for thing in things[:MOST_ENTRIES]], len(things))
        for title, things, show in kinds
        if things
    ]


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(" ", text)


def one_line(value: Any, width: int = 160) -> str:
    while isinstance(value, dict) and len(value) == 1:
        [value] = value.values()
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    text = " ".join(printable(text[: width * 20]).split())
    return text if len(text) <= width else text[: width - 1] + "…"
