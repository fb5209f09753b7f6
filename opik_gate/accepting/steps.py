"""Make a run its suite's baseline."""

from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct

from opik_gate.decision.choice import judge_failure
from opik_gate.decision.comparability import check_finished
from opik_gate.decision.runs import ACCEPTANCE_KEY, BASELINE_TAG
from opik_gate.errors import Blocked, as_blocked
from opik_gate.opik_api.client import connect
from opik_gate.opik_api.reader import SuiteReader
from opik_gate.opik_api.runs import add_to_config, get_run
from opik_gate.opik_api.suites import get_suite


class Acceptance(Struct, kw_only=True):
    status: Literal["accepted", "blocked"]
    suite: str | None = None
    experiment_id: str | None = None
    name: str | None = None
    reason: str
    next_step: str


def accept_run(run_id: str, reason: str, wait: float) -> Acceptance:
    if not (reason := reason.strip()):
        raise Blocked("An acceptance needs a reason.", "Say why this run may be the baseline.")
    opik = connect()
    run = get_run(opik, run_id)
    suite = get_suite(opik, run.suite_id, None)
    reading = SuiteReader(opik, suite, None, wait).read(run)
    if reading.judge_failed:
        raise judge_failure(run)
    check_finished(reading)
    record = {"reason": reason, "at": datetime.now(UTC)}
    add_to_config(opik, run.id, ACCEPTANCE_KEY, record, [BASELINE_TAG])
    return Acceptance(
        status="accepted",
        suite=suite.name,
        experiment_id=run.id,
        name=run.name,
        reason=reason,
        next_step="Run the suite again; the nightly will compare it with this run.",
    )


def not_accepted(error: Exception) -> Acceptance:
    cause = as_blocked(error)
    return Acceptance(status="blocked", reason=cause.reason, next_step=cause.next_step)
