"""The outline of a waiver."""

from opik_gate.reports.outline import Entry, Outline, one_line, sections
from opik_gate.text.wording import counted
from opik_gate.waiving.steps import Waived, WaivedItem


def outline(result: Waived) -> Outline:
    return Outline(
        status=result.status,
        title=f"{counted(len(result.items), 'item')} until {result.expires}",
        facts=[f"{result.owner}: {result.reason}"],
        sections=sections(("Waived", result.items, _item)),
        next_step=f"Commit {result.path}, so that CI and the nightly read it too.",
    )


def _item(item: WaivedItem) -> Entry:
    return Entry(f"{one_line(item.suite, 80)}: {one_line(item.input)}", url=item.url)
