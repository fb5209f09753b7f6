"""Waiting for Opik, which serves a run from a snapshot that trails its last write."""

import logging
import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from msgspec import Struct

from opik_gate.decision.items import Reading
from opik_gate.decision.runs import Run
from opik_gate.errors import Blocked
from opik_gate.opik_api import wire
from opik_gate.opik_api.client import BadRead, Opik
from opik_gate.opik_api.concurrency import in_parallel
from opik_gate.opik_api.pages import equals
from opik_gate.opik_api.reader import SuiteReader
from opik_gate.opik_api.spans import judge_gave_up

log = logging.getLogger(__name__)

LAG = timedelta(minutes=2)  # Opik rebuilds the snapshot about 65 s after the last write
LONGEST_RUN = timedelta(hours=12)
SDK_BATCHING = timedelta(seconds=4)  # a trial's records leave the SDK up to 3 s apart
SILENCE_OF_THE_DEAD = timedelta(minutes=5)  # `run` touches its run every minute
POLL_SECONDS = 5.0


class Activity(Struct, frozen=True):
    """From a run's traces, which Opik always serves live."""

    last_write: datetime
    trials: int = 0

    @property
    def recent(self) -> bool:
        return datetime.now(UTC) - self.last_write < LAG


def wait_for(opik: Opik, reader: SuiteReader, runs: Sequence[Run], seconds: float) -> None:
    """Watch those of the runs that were written to just now, until the reader has them whole."""
    deadline = time.monotonic() + seconds
    activities = zip(runs, in_parallel(lambda run: _activity(opik, run), runs), strict=True)
    pending = [(run, activity) for run, activity in activities if activity.recent]
    while pending:
        try:
            reader.read_again([run for run, _ in pending])
        except BadRead:  # rows shift between pages while a run is being written
            if time.monotonic() >= deadline:
                raise
        else:
            pending = [
                (r, a) for r, a in pending if _can_still_arrive(opik, reader.readings[r.id], a)
            ]
            # Trace lists are rate limited, so ask again only when the last answer has run out.
            pending = [(r, a if a.recent else _activity(opik, r)) for r, a in pending]
            pending = [(run, activity) for run, activity in pending if activity.recent]
        if (left := deadline - time.monotonic()) <= 0:
            break
        if pending:
            names = ", ".join(run.name for run, _ in pending)
            log.info("Waiting for Opik to catch up with %s (up to %.0f s more)", names, left)
            time.sleep(min(POLL_SECONDS, left))
    for run, activity in pending:
        reading = reader.readings[run.id]
        if reading.finished and len(reading.trials) < activity.trials:
            raise Blocked(
                f"Opik shows only {len(reading.trials):,} of the {activity.trials:,} trials of "
                f"{run.label} so far.",
                "Try again in a minute, or wait longer.",
            )


def is_being_made(opik: Opik, run: Run) -> bool:
    """Of an unfinished run: has it shown a sign of life lately?"""
    touched = run.status == "running" and run.updated_at
    if touched and datetime.now(UTC) - touched < SILENCE_OF_THE_DEAD:
        return True
    return _activity(opik, run).recent


def _activity(opik: Opik, run: Run) -> Activity:
    if run.project_id is None or datetime.now(UTC) - run.created_at > LONGEST_RUN:
        return Activity(run.created_at)
    newest = opik.find(
        "traces",
        wire.Page[wire.Trace],
        project_id=run.project_id,
        filters=[equals("experiment_id", run.id)],
        exclude=["input", "output", "metadata"],
        size=1,
    )
    if newest is None:  # the project was deleted, which the reads that follow will say
        return Activity(run.created_at)
    times = [
        at for t in newest.content for at in (t.start_time, t.end_time, t.last_updated_at) if at
    ]
    return Activity(max([run.created_at, *times]), newest.total)


def _can_still_arrive(opik: Opik, reading: Reading, activity: Activity) -> bool:
    trials = reading.trials
    if (reading.run.regular and not reading.finished) or len(trials) < activity.trials:
        return True
    if any(trial.latency_ms is None for trial in trials):
        return True
    scored = (trial for item in reading.items.values() if item.assertions for trial in item.trials)
    # A judge that reported its own failure has had its say.
    silent = [trial for trial in scored if trial.outcome == "unjudged" and not trial.reason]
    if not silent:
        return False
    in_flight = datetime.now(UTC) - activity.last_write < SDK_BATCHING
    return in_flight or not judge_gave_up(opik, reading, silent[0])
