"""What is news about a suite tonight, given what people were last told."""

from datetime import date
from hashlib import sha256
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

from opik_gate.errors import Blocked
from opik_gate.nightly.result import Change, ListedSuite, NightResult
from opik_gate.slack.memory import LastMessage, Memory, OpenHold
from opik_gate.verifying.result import Result, RunSummary, SuiteUsed, blocked

# Printing a digest tells only whoever ran the command, so it must not use up Slack's news.
Audience = Literal["slack", "terminal"]

_MOST_HELD_ITEMS = 150
_MOST_NIGHTLIES = 10
_ID_END = slice(-8, None)


class News(Struct, frozen=True):
    outcome: NightResult | ListedSuite
    until_delivered: Memory
    once_delivered: Memory


def news_of(result: Result, listed: bool, before: Memory, audience: Audience, today: date) -> News:
    """A suite is `listed` when its result is blocked only for having no pair of runs."""
    last = before.told.get(audience, LastMessage())
    if last.hold and (listed or (result.candidate and not _is_since(result.candidate, last.hold))):
        gone = Blocked(
            "The suite was held, and neither that run nor a newer one is left to verify.",
            "Run the suite again.",
        )
        result = blocked(gone, result.policy, result.suite)
    elif listed:
        assert result.suite and result.reason
        memory = replace(before, status=None, since=None)
        outcome = ListedSuite(result.suite.name, result.reason)
        return News(outcome, memory, _having_told(memory, audience, LastMessage()))

    memory = _after(result, before, today)
    message = LastMessage(result.status, _digest(result), "", _open_hold(result, last.hold))
    new_run = not result.candidate or result.candidate.experiment_id != before.candidate_id
    tonight = NightResult(
        **asdict(result),
        change=_change(last, message, result, new_run),
        new_run=new_run,
        first_night=bool(result.candidate) and before.candidate_id is None,
        nights=(today - (memory.since or today)).days + 1,
        missed="" if last.missed.startswith(result.status) else last.missed,
    )
    if tonight.change == "new" and result.status != "ship" and not last.missed.startswith("hold"):
        last = replace(last, missed=f"{result.status} on {today}")
    return News(
        tonight, _having_told(memory, audience, last), _having_told(memory, audience, message)
    )


def covering(before: Memory, name: str, nightly: str) -> Memory:
    others = [one for one in before.covered_by if one != nightly]
    return replace(before, name=name, covered_by=[*others[-_MOST_NIGHTLIES:], nightly])


def news_of_deletion(before: Memory, nightly: str) -> News:
    """It is told once. Deleting a held suite must not be a quiet way to a green night."""
    outcome: NightResult | ListedSuite = ListedSuite(before.name, "It was deleted from Opik.")
    if before.status == "hold" or any(last.hold for last in before.told.values()):
        gone = Blocked("The suite was held, and has been deleted.", "Check that this was meant.")
        outcome = NightResult(**asdict(blocked(gone, suite=SuiteUsed(before.name))))
    others = [one for one in before.covered_by if one != nightly]
    return News(outcome, before, replace(before, covered_by=others))


def _after(result: Result, before: Memory, today: date) -> Memory:
    return replace(
        before,
        candidate_id=result.candidate.experiment_id if result.candidate else before.candidate_id,
        status=result.status,
        since=before.since if result.status == before.status else today,
        old_baseline=None if result.passed_gate else before.old_baseline,
    )


def _having_told(memory: Memory, audience: Audience, message: LastMessage) -> Memory:
    return replace(memory, told=memory.told | {audience: message})


def _held_items(result: Result) -> list[str]:
    return sorted({case.dataset_item_id for case in result.regressions + result.must_pass_failures})


def _digest(result: Result) -> str:
    return sha256("\n".join([*result.failed, *_held_items(result)]).encode()).hexdigest()[:16]


def _is_since(run: RunSummary, hold: OpenHold) -> bool:
    return run.experiment_id == hold.run_id or run.created_at > hold.created_at


def _open_hold(result: Result, earlier: OpenHold | None) -> OpenHold | None:
    """A night that is blocked, or whose judge misses the held item, does not end a hold."""
    if result.status == "hold" and (run := result.candidate):
        items = [id_[_ID_END] for id_ in _held_items(result)[:_MOST_HELD_ITEMS]]
        return OpenHold(run.experiment_id, run.created_at, items)
    if earlier is None or result.status == "ship":
        return None
    return None if _fixed(earlier, result) or _accepted(earlier, result) else earlier


def _accepted(hold: OpenHold, result: Result) -> bool:
    baseline = result.baseline if result.baseline_reason == "accepted" else None
    return baseline is not None and _is_since(baseline, hold)


def _fixed(hold: OpenHold, result: Result) -> bool:
    if not result.passed_gate:
        return False
    if hold.items:
        return set(hold.items) <= {id_[_ID_END] for id_ in result.passing}
    return not (_accepted(hold, result) or result.review_items)


def _change(last: LastMessage, now: LastMessage, result: Result, new_run: bool) -> Change:
    if last.hold and _fixed(last.hold, result):
        return "recovered"
    if (last.status, last.digest) == (now.status, now.digest):
        return "unchanged" if new_run else "no_new_run"
    unblocked = last.status == "blocked" and not last.hold and now.status != "hold"
    return "recovered" if unblocked else "new"
