"""What people have been told about a suite. Losing it can only repeat a message."""

from datetime import date, datetime
from typing import Any, Literal

from msgspec import Struct, convert
from msgspec.structs import replace

from opik_gate.verifying.result import Status
from opik_gate.verifying.upgrade import OldBaseline


class OpenHold(Struct, frozen=True):
    run_id: str
    created_at: datetime
    items: list[str] = []  # the ends of their ids: a Prefect variable holds 5,000 characters


class LastMessage(Struct, frozen=True):
    status: Status | None = None
    digest: str = ""  # of the failed criteria and regressed items
    missed: str = ""  # news that could not be delivered
    hold: OpenHold | None = None


class Memory(Struct, frozen=True, kw_only=True):
    """A change of meaning needs a new version and a migration."""

    version: Literal[2] = 2
    candidate_id: str | None = None
    status: Status | None = None
    since: date | None = None
    told: dict[str, LastMessage] = {}  # by audience
    old_baseline: OldBaseline | None = None
    name: str = ""
    covered_by: list[str] = []  # digests of the nightlies that are to say so if it is deleted


class _Version1(Struct):
    standing_at: datetime
    standing_id: str | None = None


def open_memory(stored: Any) -> Memory:
    if not (isinstance(stored, dict) and stored.get("version") == 1):
        return convert(stored, Memory)
    memory, old = convert(stored | {"version": 2}, Memory), convert(stored, _Version1)
    if old.standing_id is None:
        return memory
    # Version 1 did not keep the held run's time, only that it came after the baseline.
    hold = OpenHold(memory.candidate_id or "", old.standing_at)
    told = {
        audience: replace(last, hold=hold) if last.status == "hold" else last
        for audience, last in memory.told.items()
    }
    return replace(memory, told=told, old_baseline=OldBaseline(old.standing_id, old.standing_at))
