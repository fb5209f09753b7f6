"""An outline as Markdown, for a Prefect artifact, a job summary or a pull-request comment."""

import re
from urllib.parse import quote

from opik_gate.reports.outline import Outline, printable

ICONS = {"ship": "✅", "pass": "✅", "hold": "🛑", "FAIL": "❌", "blocked": "⛔", "skip": "➖"}
ICONS |= {"needs_review": "👀", "insufficient_evidence": "❔", "info": "💬"}
_MARKUP = re.compile(r"[\\`*\[\]<>|!#&~$]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=\d)[.)](?= )")
# No escape stops GitHub from linking these or notifying people; a zero-width space does.
_AUTOLINK = re.compile(r"(?<=[@#])(?=\w)|(?<=:)(?=//)|(?<=www)(?=\.)", re.IGNORECASE)


def escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", _AUTOLINK.sub("\u200b", printable(text).strip()))


def markdown(outline: Outline) -> str:
    icon = ICONS.get(outline.status, "")
    blocks = [f"## {icon} {outline.badge}: {escape(outline.title)}"]
    blocks.append("  \n".join(map(escape, outline.facts)))
    if outline.lines:
        rows = [[*outline.columns, "Note"], ["---"] * (len(outline.columns) + 1)]
        for line in outline.lines:
            cells = [
                f"{ICONS[cell]}&nbsp;{cell}" if cell in ICONS else escape(cell)
                for cell in line.cells
            ]
            rows.append([*cells, escape(line.note)])
        blocks.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
    for section in outline.sections:
        items = [
            "  \n  ".join(
                [escape(entry.title) + _link("open", entry.url), *map(escape, entry.details)]
            )
            for entry in section.entries
        ]
        blocks.append(f"### {section.heading}")
        blocks.append("\n".join(f"- {item}" for item in [*items, section.more] if item))
    blocks += map(_with_commands, outline.notes)
    if outline.link:
        blocks.append(_link(*outline.link).strip())
    if outline.next_step:
        step = _with_commands(outline.next_step.removesuffix(":"))
        blocks.append(f"**Next:**{_link(step, outline.next_url) or f' {step}'}")
    return "\n\n".join(block for block in blocks if block) + "\n"


def _link(label: str, url: str | None) -> str:
    return f" [{label}]({quote(url, safe=':/?&=%')})" if url else ""


def _with_commands(text: str) -> str:
    """Our own sentences put commands in backticks; whatever lands inside a code span is inert."""
    parts = re.split(r"(?<!\S)(`[^`]+`)(?![^\s.,;])", printable(text))
    spaced = (
        part if odd % 2 else " " * part.startswith(" ") + escape(part) + " " * part.endswith(" ")
        for odd, part in enumerate(parts)
    )
    return "".join(spaced).strip()
