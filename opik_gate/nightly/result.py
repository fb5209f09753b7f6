"""What the nightly returns."""

from datetime import date
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

from opik_gate.errors import as_blocked
from opik_gate.slack.news import Change, Memory, Told, change_since, telling
from opik_gate.verifying.result import WORST_FIRST, Result, Status

Delivery = Literal["sent", "not_configured", "failed"]
# Printing a digest tells only whoever ran the command, so it must not use up Slack's news.
Audience = Literal["slack", "terminal"]


class NightResult(Result, kw_only=True):
    change: Change = "new"
    new_run: bool = True
    first_night: bool = False  # there was no memory, so the baseline is not a standing one
    nights: int = 1  # how long it has had this status
    missed: str = ""  # an earlier night's news that never reached Slack


class Listed(Struct):
    suite: str
    why: str


class Night(Struct, kw_only=True):
    status: Status | Literal["idle"]
    results: list[NightResult]
    listed: list[Listed] = []
    slack: Delivery = "not_configured"
    reason: str | None = None  # why the gate could not run or deliver
    next_step: str | None = None


def night_of(results: list[NightResult], listed: list[Listed]) -> Night:
    def rank(result: NightResult) -> tuple[int, bool, str]:
        name = result.suite.name if result.suite else ""
        return WORST_FIRST.index(result.status), result.change != "new", name

    results = sorted(results, key=rank)
    return Night(status=results[0].status if results else "idle", results=results, listed=listed)


def could_not_run(error: Exception) -> Night:
    cause = as_blocked(error)
    return Night(status="blocked", results=[], reason=cause.reason, next_step=cause.next_step)


def announce(
    result: Result, before: Memory, after: Memory, audience: Audience, today: date
) -> tuple[NightResult, Memory]:
    """The result as news, and the memory to keep until its delivery is confirmed."""
    told = before.told.get(audience, Told())
    new_run = not result.candidate or result.candidate.experiment_id != before.candidate_id
    news = NightResult(
        **asdict(result),
        change=change_since(told, result, new_run, after.standing_id == after.candidate_id),
        first_night=bool(result.baseline and not before.standing),
        new_run=new_run,
        nights=(today - (after.since or today)).days + 1,
        missed="" if told.missed.startswith(result.status) else told.missed,
    )
    if news.change == "new" and result.status != "ship" and not told.missed.startswith("hold"):
        told = replace(told, missed=f"{result.status} on {today}")
    return news, replace(after, told=after.told | {audience: told})


def delivered(memory: Memory, result: Result | None, audience: Audience) -> Memory:
    """With no result, the suite was only listed."""
    return replace(memory, told=memory.told | {audience: telling(result) if result else Told()})
