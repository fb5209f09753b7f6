"""An outline as Markdown, for a Prefect artifact, a job summary or a pull-request comment."""

import re
from urllib.parse import quote

from msgspec.structs import replace

from opik_gate.reports.outline import Entry, Line, Outline, Section, printable

ICONS = {"ship": "✅", "pass": "✅", "hold": "🛑", "FAIL": "❌", "blocked": "⛔", "skip": "➖"}
ICONS |= {"needs_review": "👀", "insufficient_evidence": "❔", "info": "💬", "done": "☑️"}
_GITHUB_LIMIT = 65_000  # of 65,536, which leaves room for a marker
_MARKUP = re.compile(r"[\\`*\[\]<>|!#&~$]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=\d)[.)](?= )")
# No escape stops GitHub from linking these or notifying people. A code span does, and copies whole.
_LINKED = re.compile(r"(?<![^\s`|\\])([^\s`|\\]*(?:@\w|#\d|://|www\.)[^\s`|\\]*)", re.IGNORECASE)
_COMMAND = re.compile(r"(?<!\S)(`[^`]+`)(?![^\s.,;])")


def escape(text: str) -> str:
    return _escaped(printable(text).strip())


def markdown(outline: Outline) -> str:
    blocks = [f"## {ICONS.get(outline.status, '')} {outline.badge}: {escape(outline.title)}"]
    blocks.append("  \n".join(map(escape, outline.facts)))
    if outline.lines:
        head = [[*outline.columns, "Note"], ["---"] * (len(outline.columns) + 1)]
        blocks.append(
            "\n".join(f"| {' | '.join(row)} |" for row in [*head, *map(_row, outline.lines)])
        )
    for section in outline.sections:
        blocks += _section(section)
    blocks += map(_with_commands, outline.notes)
    if outline.link:
        blocks.append(_link(*outline.link))
    if outline.next_step:
        step, *to_paste = outline.next_step.split("\n")
        blocks.append(f"**Next:** {_step(step, outline.next_url)}")
        blocks += ["\n".join(f"    {printable(line)}" for line in to_paste)] if to_paste else []
    return "\n\n".join(block for block in blocks if block) + "\n"


def markdown_for_github(outline: Outline) -> str:
    """With shorter lists, if a comment could not hold it."""
    for most in range(max((len(one.entries) for one in outline.sections), default=0), -1, -1):
        text = markdown(replace(outline, sections=[one.cut_to(most) for one in outline.sections]))
        if len(text) < _GITHUB_LIMIT:
            break
    return text


def _row(line: Line) -> list[str]:
    cells = [f"{ICONS[cell]}&nbsp;{cell}" if cell in ICONS else escape(cell) for cell in line.cells]
    if line.url:
        cells[1] = _link(cells[1], line.url)
    return [*cells, escape(line.note)]


def _section(section: Section) -> list[str]:
    items = [*map(_entry, section.entries), section.more]
    listed = "\n".join(f"- {item}" for item in items if item)
    return [f"### {escape(section.heading)}", escape(section.lead), listed]


def _entry(entry: Entry) -> str:
    lines = [escape(entry.title), *map(escape, entry.details)]
    if entry.step:
        step, *to_paste = entry.step.split("\n")
        lines.append(_step(step, entry.url))
        lines += ["", *(f"    {printable(line)}" for line in to_paste)] if to_paste else []
    elif entry.url:
        lines[0] += f" {_link('open', entry.url)}"
    return "  \n  ".join(lines)


def _step(text: str, url: str | None) -> str:
    return _link(_with_commands(text), url) if url else _with_commands(text)


def _link(label: str, url: str) -> str:
    return f"[{label}]({quote(url, safe=':/?&=%')})"


def _with_commands(text: str) -> str:
    """Our own sentences put commands in backticks; whatever lands inside a code span is inert."""
    parts = _COMMAND.split(printable(text).strip())
    return "".join(part if odd % 2 else _escaped(part) for odd, part in enumerate(parts))


def _escaped(text: str) -> str:
    # As an entity, the user's own backtick cannot join the ones that we put around a link.
    parts = _LINKED.split(text)
    return "".join(
        f"`{part}`" if odd % 2 else _MARKUP.sub(r"\\\g<0>", part).replace("\\`", "&#96;")
        for odd, part in enumerate(parts)
    )
