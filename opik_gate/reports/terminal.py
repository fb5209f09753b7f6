"""An outline in the terminal."""

from io import StringIO

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from opik_gate.reports.outline import Outline, printable

_GOOD = ("ship", "pass", "captured", "exists", "updated", "accepted", "waived", "validated", "ok")
_COLOURS = dict.fromkeys(_GOOD, "green") | dict.fromkeys(("hold", "FAIL", "fault"), "red")
_COLOURS |= dict.fromkeys(("needs_review", "insufficient_evidence", "warning"), "yellow")
_COLOURS |= {"blocked": "magenta", "skip": "dim", "info": "dim"}
_ROOM_FOR_NOTES = 120
_NEVER_WRAPPED = 34


def terminal_text(outline: Outline) -> str:
    """As wide and as coloured as standard output allows."""
    screen, text = Console(), StringIO()
    show(outline, Console(file=text, width=screen.width, force_terminal=screen.is_terminal))
    return text.getvalue()


def show(outline: Outline, out: Console) -> None:
    def say(text: str, style: str = "", indent: int = 0) -> None:
        out.print(Padding(Text(printable(text), style), (0, 0, 0, indent), expand=False))

    def link(url: str, indent: int = 0) -> None:
        out.print(Text(" " * indent + printable(url), "cyan"), soft_wrap=True)  # whole, so it opens

    colour = _COLOURS.get(outline.status, "blue")
    badge = Text(f" {outline.badge} ", f"bold reverse {colour}")
    out.print(Text.assemble(badge, " ", (printable(outline.title), "bold")))
    for fact in outline.facts:
        say(fact)
    if outline.lines:
        out.print()
        out.print(_table(outline, out.width >= _ROOM_FOR_NOTES))
    for section in outline.sections:
        out.print()
        say(section.heading, "bold")
        if section.lead:
            say(section.lead, indent=2)
        for entry in section.entries:
            say(entry.title, indent=2)
            for detail in entry.details:
                say(detail, "dim", 4)
            for line in entry.step.splitlines():
                out.print(Text(f"    {printable(line)}"), soft_wrap=True)
            if entry.url:
                link(entry.url, 4)
        if section.more:
            say(section.more, "dim", 2)
    out.print()
    for note in outline.notes:
        out.print(Text(printable(note)), soft_wrap=True)
    if outline.link:
        link(": ".join(outline.link))
    if outline.next_step:
        # Unwrapped, so that a command in it can be copied.
        step = "\n".join(map(printable, outline.next_step.split("\n")))
        colon = ":" if outline.next_url else ""
        out.print(Text.assemble(("Next: ", "bold"), step, colon), soft_wrap=True)
    if outline.next_url:
        link(outline.next_url)


def _table(outline: Outline, wide: bool) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    notes = wide and any(line.note for line in outline.lines)
    for number, column in enumerate(outline.columns, 1):
        short = all(len(line.cells[number - 1]) <= _NEVER_WRAPPED for line in outline.lines)
        whole = short and (notes or number < len(outline.columns))
        table.add_column(column, no_wrap=whole, overflow="fold")
    if notes:
        table.add_column("Note", overflow="fold")
    for line in outline.lines:
        cells = [Text(printable(cell), _COLOURS.get(cell, "")) for cell in line.cells]
        note = Text(printable(line.note), "dim")
        if notes:
            cells.append(note)
        elif note:
            cells[-1] = Text("\n").join(part for part in (cells[-1], note) if part)
        table.add_row(*cells)
    return table
