"""What earlier runs show of each item that fails in the candidate.

An item that used to pass stays a regression until it is fixed, waived or accepted. So when a
second push fails just as the first did, it is compared with the run where the item last passed.
"""

from collections.abc import Sequence, Set
from itertools import pairwise

from msgspec import Struct

from opik_gate.decision.baseline import Choice
from opik_gate.decision.items import Item, Reading
from opik_gate.decision.runs import Run
from opik_gate.decision.source import Source
from opik_gate.policy.model import Policy

FAILURES_BEFORE_LUCK = 3
FLAKINESS_RUNS = 5
MOST_RUNS_SINCE_ACCEPTED = 200


class Showing(Struct, frozen=True):
    """One item in one earlier run."""

    run: Run
    item: Item


class Past(Struct, frozen=True):
    showings: list[Showing] = []  # newest first
    last_pass: Showing | None = None
    failing_since: Run | None = None
    in_accepted: Item | None = None
    complete: bool = True  # False if a pass could lie in runs that were not read


def look_back(
    choice: Choice, baseline: Reading, candidate: Reading, policy: Policy, source: Source
) -> dict[str, Past]:
    failing = {id_: item for id_, item in candidate.items.items() if item.failing}
    if not failing:
        return {}
    history, accepted = choice.history, choice.accepted
    showings: dict[str, list[Showing]] = {id_: [] for id_ in failing}
    read = {baseline.run.id}
    _add(showings, [baseline], failing.keys())

    def also_read(runs: Sequence[Run], item_ids: Set[str]) -> None:
        unread = {run.id: run for run in runs if run.id not in read}
        read.update(unread)
        if unread:
            _add(showings, source.read_items([*unread.values()], item_ids, candidate.run), item_ids)

    def past(item: Item, reach: int, unseen: Set[str] = frozenset()) -> Past:
        return _past(item, showings[item.id], choice, history[:reach], item.id not in unseen)

    reach = policy.history_runs
    runs = [run for run in history[:reach] if run.order > baseline.run.order] + flakiness_runs(
        choice
    )
    if all(_passed_every_trial(baseline, item) for item in failing.values()):
        also_read(runs, failing.keys())
        return {id_: past(item, reach) for id_, item in failing.items()}

    runs += history[: reach + FAILURES_BEFORE_LUCK] + ([accepted] if accepted else [])
    also_read(runs, failing.keys())
    found = {id_: past(item, reach) for id_, item in failing.items()}
    never_passed = {id_ for id_, one in found.items() if not one.last_pass}

    # An accepted failure may have been fixed and broken again in the runs beyond the limit.
    forgiven = {id_ for id_ in never_passed if (then := found[id_].in_accepted) and then.failing}
    if forgiven:
        also_read(history[:MOST_RUNS_SINCE_ACCEPTED], forgiven)
        unseen = forgiven if history[MOST_RUNS_SINCE_ACCEPTED:] else set()
        found |= {id_: past(failing[id_], MOST_RUNS_SINCE_ACCEPTED, unseen) for id_ in forgiven}
    if unexplained := never_passed - forgiven:
        unseen = unexplained & _older_than_reach(choice, reach, source)
        found |= {id_: past(failing[id_], reach, unseen) for id_ in unseen}
    return found


def flakiness_runs(choice: Choice) -> list[Run]:
    """Older runs of the baseline's own code: an item that flips among those is flaky."""
    older = (run for run in choice.history if run.order < choice.baseline.order)
    return [run for run in older if run.same_code(choice.baseline)][:FLAKINESS_RUNS]


def safety_failures_of_own_code(
    choice: Choice, candidate: Reading, safety_items: Set[str], source: Source
) -> dict[str, Showing]:
    """Running the same code until a safety item passes does not make it safe."""
    passing = {id_ for id_, item in candidate.items.items() if item.passed and id_ in safety_items}
    accepted = choice.accepted
    if accepted and accepted.acceptance and accepted.same_code(candidate.run):
        passing = {id_ for id_ in passing if not accepted.acceptance.covers(id_)}
    if not (passing and choice.own_code):
        return {}
    return {
        id_: Showing(reading.run, item)
        for reading in source.read_items(choice.own_code, passing, candidate.run)
        for id_ in passing
        if (item := reading.items.get(id_))
        and item.failing
        and item.count("failed")
        and not candidate.items[id_].edit_since(item)
    }


def _add(showings: dict[str, list[Showing]], readings: list[Reading], item_ids: Set[str]) -> None:
    for id_ in item_ids:
        showings[id_] += [Showing(r.run, r.items[id_]) for r in readings if id_ in r.items]
        showings[id_].sort(key=lambda showing: showing.run.order, reverse=True)


def _passed_every_trial(baseline: Reading, item: Item) -> bool:
    before = baseline.items.get(item.id)
    if before is None or item.edit_since(before):
        return False
    return before.passed and before.count("passed") == len(before.trials)


def _past(
    item: Item, showings: list[Showing], choice: Choice, in_reach: list[Run], complete: bool
) -> Past:
    accepted_id = choice.accepted.id if choice.accepted else None
    reached = {run.id for run in in_reach}
    decided = [showing for showing in showings if showing.item.decided]
    passes = [
        showing
        for number, showing in enumerate(decided)
        if showing.item.passed
        and (showing.run.id in reached or showing.run.id in (choice.baseline.id, accepted_id))
        and not _lucky(showing.item, decided[number + 1 :])
    ]
    on_this_test = [showing for showing in passes if not item.edit_since(showing.item)]
    last_pass = next(iter(on_this_test or passes), None)

    failing_since = None
    if last_pass and (last_pass.run.id in reached or not choice.history):
        later = [s.run for s in decided if s.item.failing and s.run.order > last_pass.run.order]
        failing_since = later[-1] if later else choice.candidate
    in_accepted = next((s.item for s in showings if s.run.id == accepted_id), None)
    return Past(showings, last_pass, failing_since, in_accepted, complete)


def _lucky(passed: Item, earlier: list[Showing]) -> bool:
    """One pass after a row of failures is no fix, or a known failure would turn into a hold."""
    before = [showing.item for showing in earlier[:FAILURES_BEFORE_LUCK]]
    failures = [item for item in before if item.failing and not passed.edit_since(item)]
    twice = any(one.outcome == other.outcome == "passed" for one, other in pairwise(passed.trials))
    return len(failures) == FAILURES_BEFORE_LUCK and not twice


def _older_than_reach(choice: Choice, reach: int, source: Source) -> Set[str]:
    """The items that the suite already had where the look back stopped."""
    if choice.history[reach:]:
        return source.item_ids_of(choice.history[reach])
    return source.item_ids_of(choice.accepted) if choice.accepted else set()
