"""The outline of a capture."""

from opik_gate.capturing.result import Capture
from opik_gate.reports.outline import Outline, one_line


def outline(result: Capture) -> Outline:
    if not (result.suite and result.item):
        facts = [result.reason or ""]
        return Outline(
            status=result.status, title="nothing captured", facts=facts, next_step=result.next_step
        )
    proven = result.proof == "fails_on_trace"
    what = {
        "captured": "captured, proven" if proven else "captured, unproven",
        "exists": "the suite already holds it",
        "would_capture": "nothing written",
    }[result.status]
    item, suite = result.item, f"{one_line(result.suite.name, 80)} {result.suite.version or ''}"
    return Outline(
        status=result.status,
        title=f"{suite.strip()}: {what}",
        facts=[
            *([f"Item: {item.id}"] if item.id else []),
            f"Input: {one_line(item.input)}",
            *(f"Assertion: {assertion}" for assertion in item.assertions),
            *([f"Entrypoint: {one_line(item.entrypoint)}"] if item.entrypoint else []),
            *(["Proof: the bad output fails it."] if proven else []),
        ],
        notes=result.notes,
        link=("Open", result.url) if result.url else None,
        next_step=result.next_step,
    )
