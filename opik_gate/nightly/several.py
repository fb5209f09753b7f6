"""`run` on several suites: one report, and the worst of their verdicts."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from opik_gate.errors import Blocked
from opik_gate.nightly.report import counts, overview
from opik_gate.nightly.result import ListedSuite
from opik_gate.nightly.steps import check_one_project
from opik_gate.opik_api.client import connect
from opik_gate.opik_api.suites import find_project, find_suite, list_suites
from opik_gate.policy.load import load_policy
from opik_gate.reports.outline import Outline, one_line
from opik_gate.running.own_process import each_in_its_own_process
from opik_gate.running.request import RunRequest
from opik_gate.running.result import RunResult
from opik_gate.running.steps import run_suite
from opik_gate.verifying import report as verdict
from opik_gate.verifying.result import WORST_FIRST, Status
from opik_gate.verifying.summary import suite_name


class Release(Struct):
    status: Status | Literal["done"]
    results: list[RunResult]
    listed: list[ListedSuite]


def run_several(
    request: RunRequest, names: Sequence[str], all_projects: bool, policy_path: str
) -> Release:
    """With no names, every suite that has an application. A wrong name blocks before any is run."""
    policy, opik, listed = load_policy(policy_path), connect(), []
    project = find_project(opik, request.project) if request.project else None
    suites = list({s.id: s for s in (find_suite(opik, name, project) for name in names)}.values())
    if not names:
        every = sorted(list_suites(opik, project), key=lambda suite: suite.name)
        suites = [one for one in every if request.app or policy.for_suite(one.name).rules.app]
        why = "It was not run: the policy names no `app` for it."
        listed = [ListedSuite(one.name, why) for one in every if one not in suites]
        if not suites:
            raise Blocked("No suite has an application to run.", "Set `app` in the policy.")
        if not (project or all_projects):
            check_one_project(suites)
    results = each_in_its_own_process(
        lambda suite, process: run_suite(replace(request, suite=suite.id), policy_path, process),
        suites,
    )
    results.sort(key=lambda result: [*WORST_FIRST, "done"].index(result.status))
    return Release(results[0].status, results, listed)


def outline(release: Release) -> Outline:
    """The table, and then what stops each suite."""
    report = overview(release.status, release.results, release.listed)
    report.title = f"Release: {counts(release.results, release.listed)}"
    stopped = [result for result in release.results if result.status not in ("ship", "done")]
    report.sections[:0] = [
        replace(section, title=f"{suite_name(result)}: {section.title}")
        for result in stopped
        for section in verdict.findings(result)
    ]
    quoting = (
        one for one in stopped if one.reason != one.without_quote
    )  # the table quotes nothing
    report.facts = [f"{suite_name(one)}: {one_line(one.reason, 1000)}" for one in quoting]
    report.notes = [f"{suite_name(one)}: {way}" for one in stopped for way in one.ways_out]
    return report
