"""The steps of the nightly that need no Prefect."""

from collections.abc import Sequence
from datetime import datetime
from hashlib import sha256

from msgspec import Struct
from msgspec.structs import replace

from opik_gate.decision.choice import accept_step
from opik_gate.decision.runs import Suite
from opik_gate.errors import Blocked, NoSuchName, NothingToVerify, worth_retrying
from opik_gate.nightly.result import Listed
from opik_gate.opik_api.client import Opik, connect
from opik_gate.opik_api.spans import SpansMissing
from opik_gate.opik_api.suites import find_project, list_suites, no_such_suite
from opik_gate.policy.load import LoadedPolicy
from opik_gate.slack.news import Memory, adopt, advance, obey_acceptances
from opik_gate.verifying.result import Result
from opik_gate.verifying.steps import (
    Plan,
    after_failure,
    choose,
    evaluate_criteria,
    gather,
    plan_suite,
    wait_out_lag,
)


class Fleet(Struct, frozen=True):
    opik: Opik
    suites: list[Suite]
    missing: dict[str, Blocked]  # by suite id

    def plan(self, suite: Suite, policy: LoadedPolicy, wait: float) -> Plan:
        if suite.id in self.missing:
            raise self.missing[suite.id]
        return plan_suite(self.opik, suite, policy, wait)


def find_suites(projects: Sequence[str], names: Sequence[str]) -> Fleet:
    opik = connect()
    missing: dict[str, Blocked] = {}
    found = {} if projects else {suite.id: suite for suite in list_suites(opik)}
    for project in projects:
        try:
            found |= {suite.id: suite for suite in list_suites(opik, find_project(opik, project))}
        except NoSuchName as error:
            missing[project] = error
    suites = sorted(found.values(), key=lambda suite: (suite.name, suite.id))
    known = {suite.name.casefold() for suite in suites}
    missing |= {name: no_such_suite(name, suites) for name in names if name.casefold() not in known}
    if wanted := {name.casefold() for name in names}:
        suites = [suite for suite in suites if suite.name.casefold() in wanted]
    if not (suites or missing):
        raise Blocked(
            f"There is no test suite in {', '.join(projects) or 'the workspace'}.",
            "Check the workspace and project names, or create a suite with `opik-gate capture`.",
        )
    # A missing suite needs an id to be remembered by, or it would be news every night.
    absent = [Suite(f"missing-{sha256(name.encode()).hexdigest()[:16]}", name) for name in missing]
    return Fleet(opik, suites + absent, {suite.id: missing[suite.name] for suite in absent})


def with_standing_baseline(plan: Plan, memory: Memory) -> tuple[Plan, Memory]:
    memory = obey_acceptances(memory, plan.runs, plan.policy.rules)
    return replace(plan, wanted=replace(plan.wanted, standing=memory.standing)), memory


def verify_tonight(plan: Plan, before: Memory, now: datetime) -> tuple[Result | Listed, Memory]:
    """One suite's night, and the memory to keep. `history` replays the same function."""
    plan, marked = with_standing_baseline(plan, before)
    memory, suite = marked, plan.reader.suite
    try:
        wait_out_lag(plan)
        choice = choose(plan, now)
        memory = adopt(memory, choice)
        gathered = gather(plan, replace(choice, standing=memory.standing), now)
    except NothingToVerify as nothing:
        return Listed(suite.name, nothing.reason), replace(memory, status=None, since=None)
    except Blocked as error:
        if isinstance(error, SpansMissing) and error.run_id == memory.standing_id:
            # Another run would not help: the baseline stays until someone replaces it.
            error = Blocked(error.reason, f"To go on, {accept_step(choice.candidate)}.")
        if worth_retrying(error):
            raise
        result = after_failure(error, suite.name, plan.policy, plan)
        return result, advance(memory, result, None, now.date())
    result = evaluate_criteria(gathered)
    if before.standing is None:
        taken = "the run tagged baseline" if marked.standing else "the run before the candidate"
        result.notes = [f"The nightly had no standing baseline for this suite, so it took {taken}."]
    return result, advance(memory, result, gathered.comparison, now.date())
