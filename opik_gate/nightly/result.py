"""What the nightly returns. The field names are the JSON contract."""

from typing import Literal

from msgspec import Struct

from opik_gate.errors import as_blocked
from opik_gate.verifying.result import WORST_FIRST, Result, Status

Change = Literal["new", "recovered", "no_new_run", "unchanged"]
Delivery = Literal["sent", "not_configured", "failed", "not_sent"]


class NightResult(Result, kw_only=True):
    change: Change = "new"
    new_run: bool = True
    first_night: bool = False  # nothing is remembered of the suite, so old news may be repeated
    nights: int = 1  # how long it has had this status
    missed: str = ""  # an earlier night's news that never reached Slack


class ListedSuite(Struct):
    """It has no verdict: it lacks a pair of runs, or it was deleted."""

    suite: str
    why: str


class Night(Struct, kw_only=True):
    status: Status | Literal["idle"]
    results: list[NightResult]
    listed: list[ListedSuite] = []
    slack: Delivery = "not_configured"
    reason: str | None = None  # why the gate could not run or deliver
    next_step: str | None = None


def night_of(outcomes: list[NightResult | ListedSuite]) -> Night:
    def rank(result: NightResult) -> tuple[int, bool, str]:
        name = result.suite.name if result.suite else ""
        return WORST_FIRST.index(result.status), result.change != "new", name

    results = sorted((one for one in outcomes if isinstance(one, NightResult)), key=rank)
    listed = [one for one in outcomes if isinstance(one, ListedSuite)]
    return Night(status=results[0].status if results else "idle", results=results, listed=listed)


def could_not_run(error: Exception) -> Night:
    cause = as_blocked(error)
    return Night(status="blocked", results=[], reason=cause.reason, next_step=cause.next_step)
