"""Every suite's verdict now, as the nightly would give it, with no Prefect, Slack or write."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct

from opik_gate.errors import NothingToVerify
from opik_gate.nightly.report import counts, overview
from opik_gate.nightly.result import ListedSuite
from opik_gate.nightly.steps import SUITES_AT_ONCE, NightlySuite, find_suites
from opik_gate.opik_api.concurrency import in_parallel
from opik_gate.policy.load import LoadedPolicy
from opik_gate.reports.html import render
from opik_gate.reports.outline import Outline
from opik_gate.verifying.differences import difference_in_words
from opik_gate.verifying.result import WORST_FIRST, Result, Status
from opik_gate.verifying.steps import no_verdict, verify_target

_MOST_DIFFERENCES = 3


class EverySuite(Struct):
    status: Status | Literal["idle"]
    results: list[Result]
    listed: list[ListedSuite]
    checked_at: datetime


def status(
    projects: Sequence[str], suites: Sequence[str], policy: LoadedPolicy, wait: float
) -> EverySuite:
    outcomes = in_parallel(_verify, find_suites(projects, suites, policy, wait), SUITES_AT_ONCE)
    results = [one for one in outcomes if isinstance(one, Result)]
    results.sort(key=lambda result: WORST_FIRST.index(result.status))
    listed = [one for one in outcomes if isinstance(one, ListedSuite)]
    return EverySuite(results[0].status if results else "idle", results, listed, datetime.now(UTC))


def outline(suites_now: EverySuite) -> Outline:
    report = overview(suites_now.status, suites_now.results, suites_now.listed)
    report.title = f"Every suite: {counts(suites_now.results, suites_now.listed)}"
    report.notes = [f"As of {suites_now.checked_at:%Y-%m-%d %H:%M} UTC."]
    return report


def page(suites_now: EverySuite) -> str:
    report = outline(suites_now)
    rows = [
        (
            result,
            line,
            map(difference_in_words, result.differences[:_MOST_DIFFERENCES]),
            *result.step,
        )
        for result, line in zip(suites_now.results, report.lines, strict=True)
    ]
    return render("nightly/status.html", outline=report, rows=rows, listed=suites_now.listed)


def _verify(suite: NightlySuite) -> Result | ListedSuite:
    target = suite.target
    if suite.missing:
        return no_verdict(suite.missing, target.suite.name, target.policy, None)
    try:
        return verify_target(target, recording=False)
    except NothingToVerify as error:
        return ListedSuite(target.suite.name, error.reason)
    except Exception as error:
        return no_verdict(error, target.suite.name, target.policy, target)
