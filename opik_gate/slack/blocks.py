"""Slack messages, inside Slack's limits.

All text goes into rich-text elements, which Slack never parses: it cannot mention, link or format.
"""

import html
import json
import re
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from opik_gate.nightly import report as nights
from opik_gate.nightly.result import Night, NightResult
from opik_gate.reports.markdown import ICONS
from opik_gate.reports.outline import Section, one_line, printable
from opik_gate.slack.shareable import Shareable, shareable
from opik_gate.text.wording import capitalised, sentences
from opik_gate.verifying import report as verdict
from opik_gate.verifying.result import Result
from opik_gate.verifying.summary import suite_name, what_broke_it

# Slack has refused messages from about 11,000 characters, and documents no figure.
BUDGET = 9000
_TEXT_BUDGET = 3500
_LONGEST_URL = 1000
_MOST_MENTIONS = 30


class Piece(Struct, frozen=True):
    text: str
    url: str | None = None
    bold: bool = False


Line = list[Piece]


class Message(Struct, frozen=True):
    summary: str  # the notification
    lines: list[Line]
    mentions: Sequence[str] = ()

    def payload(self) -> dict[str, Any]:
        section = {"type": "rich_text_section", "elements": _elements(self.lines)}
        blocks = [{"type": "rich_text", "elements": [section]}]
        if self.mentions:
            text = {"type": "mrkdwn", "text": self._mentions(), "verbatim": True}
            blocks.append({"type": "section", "text": text})  # type: ignore[dict-item]
        # The mentions are here too, because this is the text of the notification.
        return {"text": f"{_inert(self.summary)} {self._mentions()}".strip(), "blocks": blocks}

    def payload_without_blocks(self) -> dict[str, Any]:
        lines = ["".join(_inert(piece.text) for piece in line) for line in self.lines]
        kept = len(lines)
        while len(text := "\n".join(lines[:kept])) > _TEXT_BUDGET:
            kept -= 1
        more = f"\nand {len(lines) - kept} more lines in Prefect" if lines[kept:] else ""
        return {"text": f"{text}{more}\n{self._mentions()}".strip()}

    def _mentions(self) -> str:
        ids = self.mentions[:_MOST_MENTIONS]
        return " ".join(f"<!subteam^{id_}>" if id_[0] == "S" else f"<@{id_}>" for id_ in ids)


def digest(night: Night, run_url: str | None) -> Message:
    title = f"Nightly gate: {nights.counts(night.results, night.listed)}"
    head: list[Line] = [[Piece(title, bold=True)]]
    if night.reason:
        head += [[Piece(f"⛔ {one_line(night.reason, 600)}")]]
        head += [[Piece(f"Next: {one_line(night.next_step, 300)}")]]
    new_holds = [r for r in night.results if r.status == "hold" and r.change == "new"]
    mentions = sorted(
        {id_ for r in new_holds if r.policy for id_ in r.policy.values["slack_mention"]}
    )
    listed = [[Piece(f"➖ {one_line(x.suite, 60)}: {one_line(x.why)}")] for x in night.listed]
    shown: dict[int, Line] = {}

    def message() -> Message:
        results = [result for n, result in enumerate(night.results) if n not in shown]
        others = [x for n, x in enumerate(night.listed, len(night.results)) if n not in shown]
        more = f"and {len(results) + len(others)} more ({nights.counts(results, others)}). "
        foot = [Piece(more)] if results or others else []
        foot += [Piece("Open in Prefect", run_url)] if run_url else []
        return Message(title, [*head, *(shown[n] for n in sorted(shown)), foot], mentions)

    def add(lines: dict[int, Line]) -> bool:
        """As many as fit, in order."""
        for number, line in lines.items():
            before = shown.copy()
            shown[number] = line
            if not _fits(message()):
                shown.clear()
                shown.update(before)
                return False
        return True

    # Holds are cut last, and within a group every suite is named before any gets its link.
    for statuses in (("hold",), ("blocked", "insufficient_evidence", "needs_review"), ("ship",)):
        group = {n: shareable(r) for n, r in enumerate(night.results) if r.status in statuses}
        if not add({n: _suite_line(result, linked=False) for n, result in group.items()}):
            return message()
        add({n: _suite_line(result, linked=True) for n, result in group.items()})
    add(dict(enumerate(listed, len(night.results))))
    return message()


def details[R: Result](shared: Shareable[R]) -> Message:
    result, outline = shared.result, verdict.outline(shared.result)
    title = f"{ICONS[result.status]} {outline.badge}: {outline.title}"
    head: list[Line] = [[Piece(title, bold=True)]]
    head += [[Piece(capitalised(broke))]] if (broke := what_broke_it(result)) else []
    others: dict[str, list[str]] = {"pass": [], "skip": []}
    for row in outline.lines:
        mark, name, required, found = row.cells
        if mark != "FAIL":
            others.get(mark, []).append(name)
            continue
        head.append([Piece(f"{ICONS[mark]} {name}: {found} (needs {required})")])
        if row.note:
            head.append([Piece(f"      {one_line(row.note, 200)}")])
    folded = [
        f"{word}: {', '.join(names)}."
        for word, names in zip(("Passed", "Skipped"), others.values(), strict=True)
        if names
    ]
    rest = [sentences(*folded), *outline.facts, *(one_line(note, 400) for note in outline.notes)]
    foot: list[Line] = [[], *([Piece(text)] for text in rest if text)]
    foot += [[Piece("Compare the runs in Opik", outline.link[1])]] if outline.link else []
    step = "\n".join(map(printable, outline.next_step[:800].split("\n")))  # it may be YAML to paste
    foot += [[Piece("Next: ", bold=True), Piece(step, outline.next_url)]]

    def message(most: int) -> Message:
        body = [line for section in outline.sections for line in _section(section.cut_to(most))]
        return Message(title, head + body + foot)

    for most in (5, 3, 1):
        if _fits(message(most)):
            return message(most)
    return message(0)


def _section(section: Section) -> list[Line]:
    lines: list[Line] = [[], [Piece(section.heading, bold=True)]]
    if section.lead:
        lines.append([Piece(section.lead)])
    for entry in section.entries:
        link = [Piece("open", entry.url)] if entry.url else []
        lines.append([Piece(f"• {entry.title} "), *link])
        lines += [[Piece(f"   {detail}")] for detail in entry.details]
    return [*lines, [Piece(section.more)]] if section.more else lines


def _suite_line(shared: Shareable[NightResult], linked: bool) -> Line:
    result = shared.result
    name = one_line(suite_name(result), 60)
    return [
        Piece(f"{ICONS[result.status]} "),
        Piece(name, result.compare_url if linked else None),
        Piece(f": {nights.digest_line(result)}"),
    ]


def _fits(message: Message) -> bool:
    return len(json.dumps(message.payload()["blocks"], ensure_ascii=False)) <= BUDGET


def _elements(lines: list[Line]) -> list[dict[str, Any]]:
    elements: list[dict[str, Any]] = []
    pieces = [piece for line in lines for piece in (Piece("\n"), *line)][1:]
    for piece in (piece for piece in pieces if piece.text):
        if piece.url and len(piece.url) <= _LONGEST_URL and re.match(r"https?://", piece.url):
            elements.append({"type": "link", "url": piece.url, "text": piece.text})
        elif piece.bold:
            elements.append({"type": "text", "text": piece.text, "style": {"bold": True}})
        elif (
            elements
            and elements[-1].keys() == {"type", "text"}
            and len(elements[-1]["text"]) < 2000
        ):
            elements[-1]["text"] += piece.text  # fewer elements leave more room for suites
        else:
            elements.append({"type": "text", "text": piece.text})
    return elements


def _inert(text: str) -> str:
    """For top-level text, where Slack acts on angle brackets and links anything like a URL."""
    return re.sub(r"(?<=[@#.:])(?=[^\W\d]|/)", "\u200b", html.escape(text, quote=False))
