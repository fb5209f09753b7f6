"""Many suites' verdicts at once: counts, then a line for each."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime

from opik_gate.nightly.result import ListedSuite, Night, NightResult
from opik_gate.reports.outline import Entry, Line, Outline, Section, one_line
from opik_gate.text.wording import counted
from opik_gate.verifying.differences import difference_in_words
from opik_gate.verifying.result import WORST_FIRST, Result
from opik_gate.verifying.summary import failing, suite_name, what_broke_it, why

_SLACK = {
    "sent": "Sent to Slack.",
    "failed": "Slack was not told; the next nightly announces what was missed.",
    "not_configured": "Slack is not set up: set SLACK_WEBHOOK_URL to get this there.",
    "not_sent": "This only tried another policy: nothing was run, recorded or posted.",
}


def counts(results: Sequence[Result], listed: Sequence[ListedSuite]) -> str:
    tally = Counter[str](result.status for result in results)
    parts = [f"{tally[s]} {s.replace('_', ' ')}" for s in (*WORST_FIRST, "done") if tally[s]]
    if listed:
        parts.append(f"{len(listed)} listed")
    return ", ".join(parts) or "blocked, the gate could not run"


def digest_line(result: NightResult) -> str:
    """Everything about a suite's night but its name."""
    parts = [result.status.replace("_", " "), *_what_changed(result), one_line(why(result), 140)]
    parts.append(one_line(what_broke_it(result), 140))
    if result.counts and result.counts.failing:
        parts.append(failing(result.counts))
    if result.fixes:
        parts.append(f"{len(result.fixes):,} fixed")
    return " · ".join(filter(None, parts))


def outline(night: Night) -> Outline:
    report = overview(night.status, night.results, night.listed)
    for line, result in zip(report.lines, night.results, strict=True):
        line.note = " · ".join(filter(None, [*_what_changed(result), line.note]))
    report.title = f"Nightly: {counts(night.results, night.listed)}"
    report.facts = [night.reason] if night.reason else []
    report.notes, report.next_step = [_SLACK[night.slack]], night.next_step or ""
    return report


def overview(status: str, results: Sequence[Result], listed: Sequence[ListedSuite]) -> Outline:
    kinds = {
        "Next steps": [_next_step(result) for result in results if result.status != "ship"],
        "Listed only": [Entry(one_line(f"{one.suite}: {one.why}", 300)) for one in listed],
    }
    return Outline(
        status=status,
        title="",
        columns=["Verdict", "Suite", "Since", "Items"],
        lines=[_line(result) for result in results],
        sections=[Section(title, some, len(some)) for title, some in kinds.items() if some],
    )


def _line(result: Result) -> Line:
    since = f"{result.since:%Y-%m-%d}" if result.since else ""
    items = failing(result.counts) if result.counts else ""
    cells = [result.status, suite_name(result), since, items]
    note = " · ".join(filter(None, [one_line(why(result), 300), what_broke_it(result)]))
    return Line(cells, note, result.compare_url)


def _next_step(result: Result) -> Entry:
    step, url = result.step
    changes = [f"Changed: {difference_in_words(one)}" for one in result.differences[:3]]
    return Entry(suite_name(result), changes, url, step)


def _what_changed(result: NightResult) -> list[str]:
    changes = []
    if result.change == "recovered":
        changes.append("recovered")
    elif result.change == "new" and (result.new_run or result.status != "ship"):
        changes.append("NEW")  # but an old run is never announced as a fresh ship
    if result.status in ("hold", "blocked") and (result.nights > 1 or not changes):
        word = "held" if result.status == "hold" else "blocked"
        changes.append(f"{word} for {counted(result.nights, 'night')}")
    if not result.new_run and result.candidate:
        hours = int((datetime.now(UTC) - result.candidate.created_at).total_seconds() // 3600)
        age = counted(hours, "hour") if hours < 48 else counted(hours // 24, "day")
        changes.append(f"no new run (the last is {age if hours > 0 else 'under an hour'} old)")
    if result.first_night:
        changes.append("first night")
    if result.missed:
        changes.append(f"you missed: {result.missed.replace('_', ' ')}")
    return changes
