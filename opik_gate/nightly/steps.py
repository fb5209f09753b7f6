"""Which suites a night covers."""

from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256

from msgspec import Struct

from opik_gate.decision.runs import Suite
from opik_gate.errors import Blocked, NoSuchName
from opik_gate.opik_api import wire
from opik_gate.opik_api.client import connect
from opik_gate.opik_api.suites import find_project, list_datasets, no_such_suite
from opik_gate.policy.load import LoadedPolicy
from opik_gate.text.addresses import suite_id_in
from opik_gate.verifying.target import Target

SUITES_AT_ONCE = 10


class NightlySuite(Struct, frozen=True):
    target: Target
    missing: Blocked | None = None  # it was asked for by a name that leads nowhere
    deleted: bool = False  # since a night last covered it

    @property
    def exists(self) -> bool:
        return not (self.missing or self.deleted)


def find_suites(
    projects: Sequence[str],
    names: Sequence[str],
    policy: LoadedPolicy,
    wait: float,
    covered_before: Mapping[str, str] = {},
) -> list[NightlySuite]:
    """`covered_before` are suites' names by their ids."""
    opik = connect()
    missing: dict[str, Blocked] = {}
    found = {} if projects else {suite.id: suite for suite in list_datasets(opik)}
    for project in projects:
        try:
            found |= {suite.id: suite for suite in list_datasets(opik, find_project(opik, project))}
        except NoSuchName as error:
            missing[project] = error
    gated = (s for s in found.values() if is_gated(s, policy))
    suites = sorted(gated, key=lambda suite: (suite.name, suite.id))
    for name in names:
        if not any(_is_named(suite, name) for suite in suites):
            missing[name] = no_such_suite(name, suites)
    if names:
        suites = [suite for suite in suites if any(_is_named(suite, name) for name in names)]
    unlisted = (Suite(id_, name) for id_, name in covered_before.items() if id_ not in found)
    deleted = [one for one in unlisted if not opik.find(f"datasets/{one.id}", wire.Dataset)]
    if not (suites or missing or deleted):
        raise Blocked(
            f"There is no test suite in {', '.join(projects) or 'the workspace'}.",
            "Check the workspace and project names, or create a suite with `opik-gate capture`.",
        )

    def target(suite: Suite) -> Target:
        return Target(opik, suite, policy.for_suite(suite.name), wait, main_only=True)

    # A missing suite needs an id to be remembered by, or it would be news every night.
    absent = {name: f"missing-{sha256(name.encode()).hexdigest()[:16]}" for name in missing}
    return [
        *(NightlySuite(target(suite)) for suite in suites),
        *(NightlySuite(target(Suite(id_, name)), missing[name]) for name, id_ in absent.items()),
        *(NightlySuite(target(suite), deleted=True) for suite in deleted),
    ]


def is_gated(suite: Suite, policy: LoadedPolicy) -> bool:
    return not suite.plain or bool(policy.for_suite(suite.name).rules.scores)


def scope_of(projects: Sequence[str], names: Sequence[str], audience: str) -> str:
    """What tells one team's nightly from another's, on a Prefect server that they share."""
    parts = connect().links.workspace_url, sorted(projects), sorted(names), audience
    return sha256(repr(parts).encode()).hexdigest()[:12]


def check_one_project(suites: Iterable[Suite]) -> None:
    """One team's policy and application must not be written onto another's suites unasked."""
    if len(projects := {suite.project_id for suite in suites} - {None}) > 1:
        raise Blocked(
            f"The suites are in {len(projects)} projects, and some may be other people's.",
            "To record or run, name yours with --project, or give --all-projects.",
        )


def _is_named(suite: Suite, name: str) -> bool:
    return suite.name.casefold() == name.casefold() or suite.id == suite_id_in(name)
