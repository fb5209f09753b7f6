"""What capture returns. The field names are the JSON contract."""

from typing import Any, Literal

from msgspec import Struct

from opik_gate.errors import as_blocked

Proof = Literal["fails_on_trace", "not_checked"]


class CapturedSuite(Struct):
    name: str
    project: str
    version: str | None


class CapturedItem(Struct):
    id: str | None
    source_trace_id: str | None
    input: Any
    assertions: list[str]
    expected_output: Any
    entrypoint: str | None


class Capture(Struct, kw_only=True):
    status: Literal["captured", "exists", "would_capture", "blocked"]
    suite: CapturedSuite | None = None
    item: CapturedItem | None = None
    proof: Proof = "not_checked"
    source: Literal["sdk"] = "sdk"
    url: str | None = None
    notes: list[str] = []
    reason: str | None = None
    next_step: str


def not_captured(error: Exception) -> Capture:
    cause = as_blocked(error)
    return Capture(status="blocked", reason=cause.reason, next_step=cause.next_step)
