"""What accept returns. The field names are the JSON contract."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from opik_gate.errors import as_blocked


class Forgiven(Struct):
    dataset_item_id: str
    input: Any
    assertions: list[str]  # those that it fails; none for a crash
    safety: bool
    url: str


class Change(Struct):
    figure: Literal["latency", "cost"]
    since: str  # the name of the earlier run
    before: float
    after: float


class Acceptance(Struct, kw_only=True):
    status: Literal["accepted", "blocked"]
    suite: str | None = None
    experiment_id: str | None = None
    name: str | None = None
    url: str | None = None
    accepted_at: datetime | None = None
    forgives: list[Forgiven] = []
    changes: list[Change] = []
    notes: list[str] = []
    reason: str
    next_step: str


def not_accepted(error: Exception) -> Acceptance:
    cause = as_blocked(error)
    return Acceptance(status="blocked", reason=cause.with_quote, next_step=cause.next_step)
