"""The outline of an acceptance."""

from opik_gate.accepting.result import Acceptance, Change, Forgiven
from opik_gate.reports.outline import Entry, Outline, Section, one_line, sections
from opik_gate.text.wording import dollars, milliseconds


def outline(result: Acceptance) -> Outline:
    accepted = result.status == "accepted"
    title = f"{one_line(result.suite, 80)}: {one_line(result.name, 80)} is now the baseline"
    verb = "Forgiven" if accepted else "It would forgive"
    unsafe = [_failure(one) for one in result.forgives if one.safety]  # never cut short
    others = [one for one in result.forgives if not one.safety]
    rises = [one for one in result.changes if round(one.after / one.before - 1, 3) > 0]
    return Outline(
        status=result.status,
        title=title if accepted else "nothing accepted",
        facts=[
            f"Accepted on {result.accepted_at:%Y-%m-%d %H:%M} UTC: {result.reason}"
            if accepted
            else result.reason
        ],
        sections=[
            *([Section(f"{verb}: failing safety items", unsafe, len(unsafe))] if unsafe else []),
            *sections(
                (f"{verb}: failing items", others, _failure),
                (f"{verb}: latency and cost", rises, _change),
            ),
        ],
        notes=result.notes,
        link=("Open", result.url) if result.url else None,
        next_step=result.next_step,
    )


def _failure(one: Forgiven) -> Entry:
    how = [f"Assertion: {one_line(text, 300)}" for text in one.assertions] or ["It crashes."]
    return Entry(one_line(one.input), [*how, f"Item {one.dataset_item_id}"], one.url)


def _change(one: Change) -> Entry:
    name, show = (
        ("p90 latency", milliseconds) if one.figure == "latency" else ("mean cost", dollars)
    )
    rise = f"{show(one.before)} → {show(one.after)} ({one.after / one.before - 1:+.1%})"
    return Entry(f"{name} since {one_line(one.since, 60)}: {rise}")
