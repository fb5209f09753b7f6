"""The baseline that 0.1.0's nightly kept in Prefect, carried over until a run passes the gate."""

from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from opik_gate.decision.runs import RecordedVerdict, Run


class OldBaseline(Struct, frozen=True):
    run_id: str
    created_at: datetime


def held_to(baseline: OldBaseline | None, runs: list[Run]) -> list[Run]:
    """As if every later run were on record as held against it, whatever 0.1.0 recorded."""
    if baseline is None:
        return runs
    later = [run for run in runs if run.created_at > baseline.created_at]
    if any(run.acceptance for run in later):
        return runs
    held = {run.id for run in later if not run.verdict or run.verdict.format == 1}
    hold = RecordedVerdict("hold", baseline.run_id)
    return [replace(run, verdict=hold) if run.id in held else run for run in runs]
