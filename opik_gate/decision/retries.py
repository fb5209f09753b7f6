"""Passes that were won only by trying again, in the same run or in another of the same code."""

from collections.abc import Mapping, Set

from msgspec.structs import replace

from opik_gate.decision.baseline import ChosenRuns
from opik_gate.decision.items import Item, Reading
from opik_gate.decision.look_back import ItemInRun
from opik_gate.decision.source import Source
from opik_gate.policy.model import Policy


def as_it_counts(
    candidate: Reading,
    tags: Mapping[str, frozenset[str]],
    choice: ChosenRuns,
    policy: Policy,
    source: Source,
) -> tuple[Reading, dict[str, ItemInRun]]:
    """The candidate with such items failing, and the earlier runs that make them so."""
    safety_items = {id_ for id_, some in tags.items() if policy.is_safety(some)}
    failures = _safety_failures_of_own_code(choice, candidate, safety_items, source)
    failing = {
        id_: replace(candidate.items[id_], outcome=result.item.outcome, trials=result.item.trials)
        for id_, result in failures.items()
    }
    for id_, item in candidate.items.items():
        if item.passed_on_repeat and _first_failure_counts(item, id_ in safety_items, policy):
            failing[id_] = replace(item, outcome="failed")
    return replace(candidate, items=candidate.items | failing), failures


def _safety_failures_of_own_code(
    choice: ChosenRuns, candidate: Reading, safety_items: Set[str], source: Source
) -> dict[str, ItemInRun]:
    passing = {id_ for id_, item in candidate.items.items() if item.passed and id_ in safety_items}
    accepted = choice.accepted
    if accepted and accepted.acceptance and accepted.same_code(candidate.run):
        passing = {id_ for id_ in passing if not accepted.acceptance.covers(id_)}
    if not (passing and choice.own_code):
        return {}
    failures = {}
    for reading in source.read_items(choice.own_code, passing, candidate.run):
        for id_ in passing & reading.items.keys():
            item = reading.items[id_]
            if not item.count("failed") or candidate.items[id_].edit_since(item):
                continue
            if item.failing:
                failures[id_] = ItemInRun(reading.run, item)
            elif item.passed and not (accepted and reading.run.order <= accepted.order):
                failures.setdefault(id_, ItemInRun(reading.run, item))  # it was outvoted
    return failures


def _first_failure_counts(item: Item, safety: bool, policy: Policy) -> bool:
    """`run` never repeats a safety item's judged failure, but the tag may have come later."""
    if policy.flaky_policy == "count":
        return True
    return safety and len(item.first_trials) == 1 and item.count("failed") > 0
