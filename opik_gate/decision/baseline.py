"""The baseline: the run that latency and cost are compared with, and that shows what was fixed.

A run of main that is accepted or passes the gate becomes the baseline, and one that is held hands
its own on. With nothing on record, it is the run before.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from math import inf
from typing import Literal

from msgspec import Struct

from opik_gate.decision.history import History
from opik_gate.decision.items import Reading
from opik_gate.decision.rows import ReviewItem
from opik_gate.decision.runs import Run, SkippedRun
from opik_gate.errors import BaselineDeleted, Blocked
from opik_gate.policy.model import Policy

JUDGE_FAILED = "its judge failed: there are outputs but no valid result"

BaselineReason = Literal[
    "accepted", "passed_gate", "recorded_hold", "run_before", "only_run", "named"
]


class ChosenRuns(Struct, frozen=True, kw_only=True):
    candidate: Run
    baseline: Run
    reason: BaselineReason
    history: History
    skipped: list[SkippedRun] = []
    doubts: list[ReviewItem] = []  # about the choice itself
    left_out: int = 0  # newer runs that might have been meant for main


def as_given(baseline: Run, candidate: Run) -> ChosenRuns:
    history = History([baseline], as_given=True)
    return ChosenRuns(candidate=candidate, baseline=baseline, reason="named", history=history)


def baseline_on_record(
    candidate: Run, history: History, runs: Sequence[Run], policy: Policy
) -> tuple[Run, BaselineReason] | None:
    if (own := history.own_acceptance) and own.comparable(candidate, policy):
        return own, "accepted"
    existing = {run.id for run in runs if run.trial_count}  # deleting its traces empties a run
    earlier = history.since_accepted
    usable = {r.id: r for r in earlier if r.id in existing and r.comparable(candidate, policy)}
    for run in (candidate, *earlier):
        if run.acceptance and run is not candidate:
            return (run, "accepted") if run.id in usable else None
        # An accepted run ships against itself, which proves nothing once that is withdrawn.
        if run.verdict is None or run.verdict.baseline_id == run.id:
            continue
        if run.verdict.passed_gate and run.id in usable:
            return run, "passed_gate"
        if run.verdict.status == "hold" and run.verdict.baseline_id in usable:
            return usable[run.verdict.baseline_id], "recorded_hold"
        if run.verdict.status == "hold" and run.verdict.baseline_id not in existing:
            cause = f"The run {run.label} was held against a baseline that has since been deleted."
            raise BaselineDeleted(cause, "Accept a newer run.")
    return None


def why_no_baseline(reading: Reading) -> str:
    if not reading.finished:
        return "it is unfinished, or its traces were deleted"
    if reading.judge_failed:
        return JUDGE_FAILED
    crashed = all(trial.outcome == "crashed" for trial in reading.trials)
    return "it crashed throughout" if crashed else ""


def check_no_hold_was_deleted(candidate: Run, runs: Sequence[Run]) -> None:
    """Ids are in the order of time. An older commit's job may have been run again since."""
    alike = (run for run in runs if run.origin.variant == candidate.origin.variant)
    holds = (hold for run in alike for hold in run.baseline_of_holds)
    committed_at = candidate.origin.committed_at or inf
    held = {hold.id for hold in holds if hold.id > candidate.id or hold.committed_at > committed_at}
    if gone := held - {run.id for run in runs}:
        reason = f"A newer run of main ({max(gone)}) was held, and has since been deleted."
        raise Blocked(reason, "Run the suite again, on main's newest commit.")


def check_age(candidate: Run, policy: Policy, now: datetime) -> None:
    hours = (now - candidate.created_at) / timedelta(hours=1)
    if policy.max_run_age_hours is not None and hours > policy.max_run_age_hours:
        raise Blocked(
            f"The candidate {candidate.label} is {hours:.1f} hours old, "
            f"and max_run_age_hours is {policy.max_run_age_hours:g}.",
            "Restart the job that runs this suite.",
        )
