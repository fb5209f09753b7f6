"""Each item's standing: one fold over main's runs, oldest first.

An item is passing once it has passed, and broken if it has failed since. Either way it has a last
pass, and failing it is a regression. A known failure has none: it never passed, or a person
accepted its failure. An item that main has no result for is new, and has no standing.
"""

from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from opik_gate.decision.history import History
from opik_gate.decision.items import Fingerprint, Item, Reading, digest
from opik_gate.decision.runs import RecordedAcceptance
from opik_gate.policy.model import Policy

MOST_FAILED_TRIALS = 5


class Failure(Struct, frozen=True, array_like=True):
    """How an item failed. A crash, or one broken assertion, is not another."""

    test: Fingerprint = Fingerprint()
    ways: frozenset[int] | None = None  # None: in any way

    @classmethod
    def of(cls, item: Item) -> "Failure":
        return cls(item.test, frozenset(map(digest, item.ways_of_failing)))

    def covers(self, item: Item) -> bool:
        ways = set(map(digest, item.ways_of_failing))
        return not item.test.edit_since(self.test) and (self.ways is None or ways <= self.ways)


class Standing(Struct, frozen=True, omit_defaults=True, gc=False):
    """Checkpoints store it, so a change of meaning needs a new `checkpoint.FORMAT`."""

    last_passed: str = ""  # a run's id, as is the next
    failing_since: str = ""
    passed_test: Fingerprint = Fingerprint()
    failure: Failure | None = None  # every way that it has failed since it passed or was edited
    failed_trials: int = 0  # in a row
    judged: bool = False  # some trial did more than crash
    accepted: bool = False
    accepted_safety_failure: Failure | None = None
    safety: bool = False  # removing the tag while it fails does not clear this
    edit_to_review: str = ""  # what changed while it was a failing safety item


Standings = Mapping[str, Standing]
_NEW = Standing()


def fold(
    standings: Standings, readings: Iterable[Reading], policy: Policy, history: History
) -> dict[str, Standing]:
    standings, later = dict(standings), {run.id for run in history.since_branching}
    for reading in readings:
        run_id = reading.run.id
        for id_, item in reading.items.items():
            if item.passed and run_id in later:
                continue  # a branch lacks the fixes that main gained since
            if not item.passed and run_id in history.maybe_mains:
                continue  # and its own failures excuse nothing
            standings[id_] = _next_standing(standings.get(id_, _NEW), item, run_id, policy)
        if reading.run.acceptance:
            standings = accept(standings, reading, policy)
    return standings


def accept(standings: Standings, reading: Reading, policy: Policy) -> dict[str, Standing]:
    """The run's failures become known ones, and what was edited or removed before it is settled."""
    assert reading.run.acceptance
    settled = {
        id_: replace(standing, edit_to_review="")
        for id_, standing in standings.items()
        if id_ in reading.items or id_ in reading.not_run or not reading.whole
    }
    for id_, item in reading.items.items():
        before = settled.get(id_, _NEW)
        if before.failure and item.test.edit_since(before.failure.test):
            settled[id_] = before = replace(before, failure=None)
        if item.failing:
            settled[id_] = replace(
                before,
                last_passed="",
                accepted=True,
                accepted_safety_failure=_as_accepted(item, reading.run.acceptance),
                safety=policy.is_safety(item.tags),
            )
    return settled


def safety_edits(standings: Standings, candidate: Reading, policy: Policy) -> dict[str, str]:
    """The safety items that were edited or removed while they failed, and how."""
    edits = {}
    for id_, standing in standings.items():
        if item := candidate.items.get(id_):
            edits[id_] = _edit_to_review(standing, item, policy)
        elif standing.safety and standing.failure and id_ not in candidate.not_run:
            edits[id_] = "removed"
        else:
            edits[id_] = standing.edit_to_review
    return {id_: change for id_, change in edits.items() if change}


def failed_trials_in_a_row(standing: Standing, item: Item) -> int:
    count = standing.failed_trials
    for trial in item.trials:
        count = 0 if trial.outcome == "passed" else count + trial.failed
    return min(count, MOST_FAILED_TRIALS)


def _next_standing(before: Standing, item: Item, run_id: str, policy: Policy) -> Standing:
    safety, edit = policy.is_safety(item.tags), _edit_to_review(before, item, policy)
    if item.passed:
        return Standing(
            last_passed=run_id,
            passed_test=item.test,
            failed_trials=failed_trials_in_a_row(_NEW, item),
            judged=True,
            safety=safety,
            edit_to_review=edit,
        )
    failure = before.failure
    if failure and (item.test.edit_since(failure.test) or item.runs_without_assertions):
        failure = None
    if item.failing:
        ways = Failure.of(item).ways or frozenset()
        failure = Failure(item.test, ways.union((failure and failure.ways) or ()))
    return replace(  # last_passed stays, which is what holds the next push too
        before,
        failing_since=before.failing_since or (run_id if item.failing else ""),
        failure=failure,
        failed_trials=failed_trials_in_a_row(before, item),
        judged=before.judged or item.judged,
        safety=before.safety or safety,
        edit_to_review=edit,
    )


def _edit_to_review(before: Standing, item: Item, policy: Policy) -> str:
    if before.failure and (before.safety or policy.is_safety(item.tags)):
        return before.edit_to_review or item.test.edit_since(before.failure.test)
    return before.edit_to_review


def _as_accepted(item: Item, acceptance: RecordedAcceptance) -> Failure | None:
    if acceptance.safety_items is None:
        return Failure()
    return Failure.of(item) if item.id in acceptance.safety_items else None
