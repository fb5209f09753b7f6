"""What capture returns. The field names are the JSON contract."""

from typing import Any, Literal

from msgspec import Struct

from opik_gate.errors import as_blocked

Proof = Literal["fails_on_trace", "passes_on_trace", "not_checked"]


class CapturedSuite(Struct):
    name: str
    project: str
    version: str | None


class CapturedItem(Struct):
    id: str | None
    source_trace_id: str | None
    input: Any
    history: list[dict[str, Any]]
    tool_calls: list[dict[str, Any]]
    assertions: list[str]
    expected_output: Any
    tags: list[str]
    entrypoint: str | None


class CaseResult(Struct, kw_only=True):
    status: Literal["captured", "updated", "exists", "skipped", "would_capture", "blocked", "idle"]
    named: str | None = None  # what it was asked for by
    trace_id: str | None = None
    item: CapturedItem | None = None
    proof: Proof = "not_checked"
    url: str | None = None
    notes: list[str] = []
    reason: str | None = None
    next_step: str


class Capture(CaseResult, kw_only=True):
    """Of one case it repeats that case's result, and of many it sums them up."""

    suite: CapturedSuite | None = None
    source: Literal["sdk"] = "sdk"
    results: list[CaseResult] = []


def not_captured(error: Exception) -> Capture:
    cause = as_blocked(error)
    return Capture(status="blocked", reason=cause.with_quote, next_step=cause.next_step)
