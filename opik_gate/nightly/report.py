"""The outline of a night: counts, then a line per suite."""

from collections import Counter
from datetime import UTC, datetime

from opik_gate.nightly.result import Night, NightResult
from opik_gate.reports.outline import Entry, Outline, Section, one_line
from opik_gate.verifying import report as verdict
from opik_gate.verifying.result import WORST_FIRST
from opik_gate.wording import counted, percent


def counts(night: Night) -> str:
    tally = Counter(result.status for result in night.results)
    parts = [f"{tally[s]} {s.replace('_', ' ')}" for s in WORST_FIRST if tally[s]]
    parts += [f"{len(night.listed)} listed"] * bool(night.listed)
    return ", ".join(parts) or "blocked, the gate could not run"


def line(result: NightResult) -> str:
    """Everything about a suite's night but its name."""
    parts = [result.status.replace("_", " "), *_what_changed(result)]
    if result.status != "ship" or result.fixes or result.failing_as_before:
        parts.append(one_line(result.reason or verdict.summary(result), 140))
    old, new = result.baseline, result.candidate
    if old and new and old.pass_rate is not None and new.pass_rate is not None:
        parts.append(f"pass rate {percent(old.pass_rate)} → {percent(new.pass_rate)}")
    return " · ".join(parts)


def _what_changed(result: NightResult) -> list[str]:
    changes = {"new": ["NEW"], "recovered": ["recovered"]}.get(result.change, [])
    if result.status == "ship" and not result.new_run and result.change == "new":
        changes = []  # an old run is never announced as a fresh ship
    if result.status in ("hold", "blocked") and (result.nights > 1 or not changes):
        word = "held" if result.status == "hold" else "blocked"
        changes.append(f"{word} for {counted(result.nights, 'night')}")
    if not result.new_run and result.candidate:
        hours = int((datetime.now(UTC) - result.candidate.created_at).total_seconds() // 3600)
        age = counted(hours, "hour") if hours < 48 else counted(hours // 24, "day")
        changes.append(f"no new run (the last is {age} old)")
    if result.first_night:
        changes.append("first night")
    if result.missed:
        changes.append(f"you missed: {result.missed.replace('_', ' ')}")
    return changes


def _entry(result: NightResult) -> Entry:
    whole = verdict.outline(result)
    details = (
        result.notes if result.status == "ship" else [*result.notes, f"Next: {whole.next_step}"]
    )
    title = f"{verdict.suite_name(result)}: {line(result)}"
    return Entry(title, details, whole.next_url or result.compare_url)


def outline(night: Night) -> Outline:
    suites = [_entry(result) for result in night.results]
    listed = [Entry(one_line(f"{one.suite}: {one.why}", 300)) for one in night.listed]
    kinds = {"Suites": suites, "Listed only": listed}
    slack = {
        "sent": "Sent to Slack.",
        "failed": "Slack was not told; the next nightly announces what was missed.",
        "not_configured": "Slack is not set up: set SLACK_WEBHOOK_URL to get this there.",
    }
    return Outline(
        status=night.status,
        title=f"Nightly: {counts(night)}",
        facts=[night.reason] if night.reason else [],
        sections=[Section(title, some, len(some)) for title, some in kinds.items() if some],
        notes=[slack[night.slack]],
        next_step=night.next_step or "",
    )
