"""The nightly's tasks: one per suite, whose failure is that suite's alone."""

import logging
from datetime import UTC, datetime
from hashlib import sha256

from msgspec import Struct
from msgspec.structs import replace

from opik_gate.decision.blocked import Blocked, NothingToVerify
from opik_gate.decision.comparison import Comparison
from opik_gate.decision.night import Audience, Listed, NightResult, announce, delivered
from opik_gate.decision.result import Result
from opik_gate.decision.runs import Suite
from opik_gate.decision.standing import Memory, advance
from opik_gate.opik_api.client import Opik
from opik_gate.policy_file.load import LoadedPolicy
from opik_gate.steps import nightly, verify
from opik_gate.tasks import verify as tasks
from opik_gate.tasks.memory import recall, remember
from opik_gate.tasks.publish import publish_verdict
from opik_gate.tasks.step import step

log = logging.getLogger(__name__)
_NO_MEMORY = "The nightly had no standing baseline for this suite, so it took {}."

find_suites = step(nightly.find_suites)
_resolve_runs = step(verify.plan_suite, "resolve runs")


class Tonight(Struct, frozen=True):
    """What every suite shares."""

    opik: Opik
    policy: LoadedPolicy
    audience: Audience
    record: bool
    wait: float


class Checked(Struct, frozen=True):
    suite_id: str
    outcome: NightResult | Listed
    memory: Memory | None  # None if it could not be read or written: then it is left alone


def _gate_suite(suite: Suite, missing: Blocked | None, tonight: Tonight) -> Checked:
    today = datetime.now(UTC).date()
    try:
        before = recall(suite.id) or Memory()
        outcome, memory, comparison = _verify(suite, missing, before, tonight)
        if isinstance(outcome, Listed):
            memory = replace(memory, status=None, since=None)
        else:
            memory = advance(memory, outcome, comparison, today)
            outcome, memory = announce(outcome, before, memory, tonight.audience, today)
        # Before anything is announced, so that a run that dies later has lost no hold.
        if memory != before:
            remember(suite.id, memory)
        checked = Checked(suite.id, outcome, memory)
    except Exception as error:
        result = verify.after_failure(error, suite.name, tonight.policy)
        news, _ = announce(result, Memory(), Memory(), tonight.audience, today)
        checked = Checked(suite.id, news, None)
    if isinstance(checked.outcome, Result):
        log.info("Gated %s: %s", suite.name, checked.outcome.status)
        publish_verdict(checked.outcome)
    return checked


gate_suite = step(_gate_suite, "gate suite").with_options(task_run_name="gate {suite.name}")


def _verify(
    suite: Suite, missing: Blocked | None, memory: Memory, tonight: Tonight
) -> tuple[Result | Listed, Memory, Comparison | None]:
    plan = result = comparison = None
    first_night = memory.standing is None
    try:
        if missing:
            raise missing
        plan = _resolve_runs(tonight.opik, suite, tonight.policy, tonight.wait)
        plan, memory = nightly.with_standing_baseline(plan, memory)
        tasks.wait_out_lag(plan)
        gathered = tasks.read_items(plan)
        result, comparison = tasks.evaluate_criteria(gathered), gathered.comparison
        if first_night:
            taken = "the run tagged baseline" if memory.standing else "the run before the candidate"
            result.notes = [_NO_MEMORY.format(taken)]
        if tonight.record:
            result = tasks.record_verdict(plan, result)
    except NothingToVerify as nothing:
        return Listed(suite.name, nothing.reason), memory, None
    except Exception as error:
        result = verify.after_failure(error, suite.name, tonight.policy, plan, result)
    return result, memory, comparison


def gate_suites(fleet: nightly.Fleet, tonight: Tonight) -> list[Checked]:
    futures = [gate_suite.submit(suite, None, tonight) for suite in fleet.suites]
    for name, error in fleet.missing.items():
        # It has no id, but needs a memory, or it would be news every night.
        stand_in = Suite(f"missing-{sha256(name.casefold().encode()).hexdigest()[:16]}", name)
        futures.append(gate_suite.submit(stand_in, error, tonight))
    return [future.result() for future in futures]


def confirm_delivery(checked: list[Checked], unsent: list[NightResult], audience: Audience) -> None:
    for one in checked:
        if one.memory and not any(one.outcome is lost for lost in unsent):
            result = one.outcome if isinstance(one.outcome, Result) else None
            if (memory := delivered(one.memory, result, audience)) != one.memory:
                remember(one.suite_id, memory)
