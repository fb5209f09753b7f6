"""The nightly's tasks: one per suite, whose failure is that suite's alone.

Verify's steps run inside that one task. As tasks of their own, those of 200 suites keep a Prefect
server on SQLite busy recording them for twice as long as the verdicts take.
"""

import logging
from datetime import UTC, datetime

from msgspec import Struct
from opik_gate.tasks.memory import recall, remember
from opik_gate.tasks.publish import publish_verdict
from opik_gate.tasks.step import step
from opik_gate.tasks.verify import record_verdict
from prefect.futures import PrefectFuture

from opik_gate.decision.runs import Suite
from opik_gate.nightly import steps as nightly
from opik_gate.nightly.result import Audience, Listed, NightResult, announce, delivered
from opik_gate.policy.load import LoadedPolicy
from opik_gate.slack.news import Memory, advance
from opik_gate.verifying.result import Result, SuiteUsed, blocked
from opik_gate.verifying.steps import Plan, after_failure

log = logging.getLogger(__name__)

find_suites = step(nightly.find_suites)


class Tonight(Struct, frozen=True):
    """What every suite shares."""

    fleet: nightly.Fleet
    policy: LoadedPolicy
    audience: Audience
    record: bool
    wait: float


class Checked(Struct, frozen=True):
    suite_id: str
    outcome: NightResult | Listed
    memory: Memory | None  # None if it could not be read or written: then it is left alone


def gate_suites(tonight: Tonight) -> list[Checked]:
    futures = [(suite, _gate_suite.submit(suite, tonight)) for suite in tonight.fleet.suites]
    return [_collect(suite, future, tonight) for suite, future in futures]


def confirm_delivery(checked: list[Checked], unsent: list[NightResult], audience: Audience) -> None:
    for one in checked:
        if one.memory and not any(one.outcome is lost for lost in unsent):
            result = one.outcome if isinstance(one.outcome, Result) else None
            if (memory := delivered(one.memory, result, audience)) != one.memory:
                remember(one.suite_id, memory)


def _gate(suite: Suite, tonight: Tonight) -> Checked:
    before = recall(suite.id) or Memory()
    plan = tonight.fleet.plan(suite, tonight.policy, tonight.wait)
    outcome, memory = nightly.verify_tonight(plan, before, datetime.now(UTC))
    if tonight.record and isinstance(outcome, Result):
        outcome = _record(plan, outcome)
    return _keep(suite, outcome, before, memory, tonight.audience)


_gate_suite = step(_gate, "gate suite").with_options(task_run_name="gate {suite.name}")


def _record(plan: Plan, result: Result) -> Result:
    try:
        return record_verdict(plan, result)
    except Exception as error:
        return after_failure(error, "", None, verdict=result)


def _keep(
    suite: Suite, outcome: Result | Listed, before: Memory, memory: Memory, audience: Audience
) -> Checked:
    """Remember before anything is announced, so that a run that dies later has lost no hold."""
    if isinstance(outcome, Result):
        outcome, memory = announce(outcome, before, memory, audience, datetime.now(UTC).date())
    if memory != before:
        remember(suite.id, memory)
    return Checked(suite.id, outcome, memory)


def _collect(suite: Suite, future: PrefectFuture[Checked], tonight: Tonight) -> Checked:
    try:
        checked = future.result()
    except Exception as error:
        checked = _blocked(suite, error, tonight)
    if isinstance(checked.outcome, Result):
        log.info("Gated %s: %s", suite.name, checked.outcome.status)
        publish_verdict(checked.outcome)
    return checked


def _blocked(suite: Suite, error: Exception, tonight: Tonight) -> Checked:
    suite_id = None if suite.id in tonight.fleet.missing else suite.id
    result = blocked(
        error, tonight.policy.for_suite(suite.name).used, SuiteUsed(suite.name, suite_id)
    )
    today = datetime.now(UTC).date()
    try:
        before = recall(suite.id) or Memory()
        return _keep(suite, result, before, advance(before, result, None, today), tonight.audience)
    except Exception:  # the memory itself is what failed
        news, _ = announce(result, Memory(), Memory(), tonight.audience, today)
        return Checked(suite.id, news, None)
