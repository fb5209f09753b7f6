"""The steps of the nightly that need no Prefect."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from opik_gate.decision.blocked import Blocked
from opik_gate.decision.runs import Suite
from opik_gate.decision.standing import Memory, obey_acceptances
from opik_gate.opik_api.client import Opik, connect
from opik_gate.opik_api.suites import find_project, list_suites, no_such_suite
from opik_gate.steps.verify import Plan


class Fleet(Struct, frozen=True):
    opik: Opik
    suites: list[Suite]
    missing: dict[str, Blocked]  # by the name that was asked for


def find_suites(projects: Sequence[str], names: Sequence[str]) -> Fleet:
    opik = connect()
    missing: dict[str, Blocked] = {}
    found = {} if projects else {suite.id: suite for suite in list_suites(opik)}
    for project in projects:
        try:
            found |= {suite.id: suite for suite in list_suites(opik, find_project(opik, project))}
        except Blocked as error:
            if type(error) is not Blocked:  # an outage or a refusal is not this project's fault
                raise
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
    return Fleet(opik, suites, missing)


def with_standing_baseline(plan: Plan, memory: Memory) -> tuple[Plan, Memory]:
    memory = obey_acceptances(memory, plan.runs, plan.policy.rules)
    return replace(plan, wanted=replace(plan.wanted, standing=memory.standing)), memory
