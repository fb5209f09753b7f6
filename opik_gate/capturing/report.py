"""The outline of a capture."""

from collections import Counter
from contextlib import suppress

from opik_gate.capturing.result import Capture, CapturedItem, CaseResult
from opik_gate.errors import Blocked
from opik_gate.judging.checks import as_check
from opik_gate.reports.outline import Entry, Outline, one_line, sections
from opik_gate.text.wording import counted

_PROOFS = {
    "fails_on_trace": "the bad output fails it.",
    "passes_on_trace": "the good output passes it.",
}
_HEADINGS = {
    "blocked": "Not captured",
    "captured": "Captured",
    "updated": "Updated",
    "would_capture": "Would be written",
    "exists": "Already in the suite",
    "skipped": "Skipped",
}


def outline(result: Capture) -> Outline:
    report = Outline(
        status=result.status,
        title="nothing captured",
        facts=[result.reason] if result.reason else [],
        notes=result.notes,
        link=("Open", result.url) if result.url else None,
        next_step=result.next_step,
    )
    if not result.suite:
        return report
    suite = f"{one_line(result.suite.name, 80)} {result.suite.version or ''}".strip()
    if result.item:
        report.title, report.facts = f"{suite}: {_what(result)}", _facts(result, result.item)
        return report
    tally = Counter[str](one.status for one in result.results)
    parts = [f"{tally[s]:,} {heading.lower()}" for s, heading in _HEADINGS.items() if tally[s]]
    report.title = f"{suite}: {', '.join(parts) or 'nothing to capture'}"
    for status, heading in _HEADINGS.items():
        report.sections += sections(
            (heading, [r for r in result.results if r.status == status], _entry)
        )
    return report


def _what(result: CaseResult) -> str:
    if result.status == "exists":
        return "the suite already holds it"
    if result.status == "would_capture":
        return "nothing written"
    return f"{result.status}, {'proven' if result.proof in _PROOFS else 'unproven'}"


def _facts(result: CaseResult, item: CapturedItem) -> list[str]:
    facts = [
        ("Item", item.id),
        ("History", item.history and counted(len(item.history), "earlier turn")),
        ("Input", one_line(item.input)),
        ("Tools called", one_line(", ".join(call["name"] for call in item.tool_calls))),
        *(
            ("Check" if _is_check(assertion) else "Assertion", assertion)
            for assertion in item.assertions
        ),
        ("Tags", ", ".join(item.tags)),
        ("Entrypoint", item.entrypoint and one_line(item.entrypoint)),
        ("Proof", _PROOFS.get(result.proof)),
    ]
    return [f"{name}: {value}" for name, value in facts if value]


def _is_check(assertion: str) -> bool:
    with suppress(Blocked):  # someone miswrote it in Opik, which `run` will say
        return bool(as_check(assertion))
    return True


def _entry(result: CaseResult) -> Entry:
    title = one_line(result.trace_id or result.named)
    if result.item:
        return Entry(title, [*_facts(result, result.item), *result.notes], result.url)
    details = [one_line(result.reason, 600)] if result.reason else result.notes
    return Entry(title, details, step=result.next_step)
