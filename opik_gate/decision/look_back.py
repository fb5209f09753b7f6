"""What earlier runs show of each item that fails in the candidate.

An item that used to pass stays a regression until it is fixed, waived or accepted. So when a
second push fails just as the first did, it is compared with the run where the item last passed.
"""

from collections.abc import Mapping, Sequence, Set
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from opik_gate.decision.baseline import ChosenRuns
from opik_gate.decision.items import Item, Reading
from opik_gate.decision.runs import Run
from opik_gate.decision.source import Source
from opik_gate.policy.model import Policy

FAILURES_BEFORE_LUCK = 3
FLAKINESS_RUNS = 5
MOST_RUNS_SINCE_ACCEPTED = 200


class ItemInRun(Struct, frozen=True):
    """One item in one earlier run."""

    run: Run
    item: Item


class ItemHistory(Struct, frozen=True):
    earlier_results: list[ItemInRun] = []  # newest first
    last_pass: ItemInRun | None = None
    failing_since: Run | None = None
    in_accepted: Item | None = None
    complete: bool = True  # False if a pass could lie in runs that were not read

    @property
    def accepted_as_failing(self) -> bool:
        return self.in_accepted is not None and self.in_accepted.failing


def look_back(
    choice: ChosenRuns, baseline: Reading, candidate: Reading, policy: Policy, source: Source
) -> dict[str, ItemHistory]:
    failing = {id_: item for id_, item in candidate.items.items() if item.failing}
    if not failing:
        return {}
    reach = policy.history_runs
    runs = _runs_to_read(choice, baseline, failing, reach)
    earlier = [baseline, *source.read_items(runs, failing.keys(), candidate.run)]
    pasts = {id_: _past(item, earlier, choice, reach) for id_, item in failing.items()}

    never_passed = {id_: past for id_, past in pasts.items() if not past.last_pass}
    if unaccepted := {id_ for id_, past in never_passed.items() if not past.accepted_as_failing}:
        for id_ in unaccepted & _older_than_the_look_back(choice, reach, source):
            pasts[id_] = replace(pasts[id_], complete=False)

    # An accepted failure may have been fixed and broken again in the runs beyond the limit.
    unsure = {id_ for id_, past in never_passed.items() if _may_have_been_fixed(past)}
    if unsure and choice.history[reach:]:
        reach, read = MOST_RUNS_SINCE_ACCEPTED, {reading.run.id for reading in earlier}
        further = [run for run in choice.history[:reach] if run.id not in read]
        earlier += source.read_items(further, unsure, candidate.run)
        for id_ in unsure:
            past = _past(failing[id_], earlier, choice, reach)
            pasts[id_] = replace(past, complete=not choice.history[reach:])
    return pasts


def flakiness_runs(choice: ChosenRuns) -> list[Run]:
    """Older runs of the baseline's own code: an item that flips among those is flaky."""
    older = (run for run in choice.history if run.order < choice.baseline.order)
    return [run for run in older if run.same_code(choice.baseline)][:FLAKINESS_RUNS]


def _runs_to_read(
    choice: ChosenRuns, baseline: Reading, failing: Mapping[str, Item], reach: int
) -> list[Run]:
    if all(_passed_every_trial(baseline, item) for item in failing.values()):
        runs = [run for run in choice.history[:reach] if run.order > baseline.run.order]
    else:  # a few more than the limit, since `_lucky` needs the runs before the oldest pass
        runs = choice.history[: reach + FAILURES_BEFORE_LUCK]
        runs += [choice.accepted] if choice.accepted else []
    distinct = {run.id: run for run in runs + flakiness_runs(choice)}
    return [run for run in distinct.values() if run.id != baseline.run.id]


def _passed_every_trial(baseline: Reading, item: Item) -> bool:
    before = baseline.items.get(item.id)
    if before is None or item.edit_since(before):
        return False
    return before.passed and before.count("passed") == len(before.trials)


def _past(item: Item, earlier: Sequence[Reading], choice: ChosenRuns, reach: int) -> ItemHistory:
    earlier_results = [
        ItemInRun(one.run, one.items[item.id]) for one in earlier if item.id in one.items
    ]
    earlier_results.sort(key=lambda result: result.run.order, reverse=True)
    accepted_id = choice.accepted.id if choice.accepted else None
    in_reach = {run.id for run in choice.history[:reach]}
    counting = in_reach | {choice.baseline.id, accepted_id}

    decided = [result for result in earlier_results if result.item.decided]
    passes = [
        result
        for number, result in enumerate(decided)
        if result.item.passed and result.run.id in counting
        if not _lucky(result.item, decided[number + 1 :])
    ]
    on_this_test = [result for result in passes if not item.edit_since(result.item)]
    last_pass = next(iter(on_this_test or passes), None)

    failing_since = None
    if last_pass and (last_pass.run.id in in_reach or not choice.history):
        later = [s.run for s in decided if s.item.failing and s.run.order > last_pass.run.order]
        failing_since = later[-1] if later else choice.candidate
    in_accepted = next((s.item for s in earlier_results if s.run.id == accepted_id), None)
    return ItemHistory(earlier_results, last_pass, failing_since, in_accepted)


def _lucky(passed: Item, earlier: Sequence[ItemInRun]) -> bool:
    """A single pass after a row of failures is taken for luck.

    Counted as a fix, it would make an item that nearly always fails a regression the next day.
    """
    before = [result.item for result in earlier[:FAILURES_BEFORE_LUCK]]
    failures = [item for item in before if item.failing and not passed.edit_since(item)]
    twice = any(one.outcome == other.outcome == "passed" for one, other in pairwise(passed.trials))
    return len(failures) == FAILURES_BEFORE_LUCK and not twice


def _older_than_the_look_back(choice: ChosenRuns, reach: int, source: Source) -> Set[str]:
    """The items that the suite already had where the look back stopped."""
    if choice.history[reach:]:
        return source.item_ids_of(choice.history[reach])
    return source.item_ids_of(choice.accepted) if choice.accepted else set()


def _may_have_been_fixed(past: ItemHistory) -> bool:
    """Whether an accepted failure could have passed in a run that was not read.

    It could not if a verdict since then is on record as having looked back and found no pass.
    """
    if not past.accepted_as_failing:
        return False
    # The oldest result is the accepted run's own.
    since_accepted = [result for result in past.earlier_results[:-1] if result.item.failing]
    return not any(s.run.verdict and s.run.verdict.failures_known for s in since_accepted)
