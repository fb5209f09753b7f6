"""What doctor finds. The field names are the JSON contract."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from opik_gate.errors import Blocked, as_blocked
from opik_gate.reports.outline import Entry, Line, Outline, Section, one_line
from opik_gate.text.secrets import redact
from opik_gate.text.wording import counted


class Caution(Blocked):
    """Worth knowing, though the gate works."""


class Finding(Struct):
    name: str
    state: Literal["ok", "warning", "fault"]
    found: str
    remedy: str | None = None


class Checkup(Struct):
    status: Literal["ok", "blocked"]
    checks: list[Finding]


def check(name: str, look: Callable[[], str]) -> Finding:
    """`look` says what it found, or raises what is wrong."""
    try:
        return Finding(name, "ok", look())
    except Exception as error:
        cause = as_blocked(error)
        state: Literal["warning", "fault"] = "warning" if isinstance(cause, Caution) else "fault"
        return Finding(name, state, redact(cause.with_quote), cause.next_step)


def checkup(checks: list[Finding]) -> Checkup:
    return Checkup("blocked" if any(one.state == "fault" for one in checks) else "ok", checks)


def outline(result: Checkup) -> Outline:
    states = [one.state for one in result.checks]
    remedies = [Entry(one.name, step=one.remedy) for one in result.checks if one.remedy]
    return Outline(
        status=result.status,
        title=", ".join(counted(states.count(state), state) for state in ("fault", "warning")),
        columns=["", "Check", "Found"],
        lines=[Line([one.state, one.name, one_line(one.found, 600)]) for one in result.checks],
        sections=[Section("Remedies", remedies, len(remedies))] if remedies else [],
    )
