"""Passes that were won only by trying again, in the same run or in another of the same code."""

from collections.abc import Sequence, Set

from msgspec.structs import replace

from opik_gate.decision.items import ItemInRun, Reading
from opik_gate.decision.runs import Run
from opik_gate.policy.model import Policy


def failures_in_reruns(
    candidate: Reading, item_ids: Set[str], reruns: Sequence[Reading], accepted: Run | None
) -> dict[str, ItemInRun]:
    """Where the judge failed these items, even if other trials outvoted that."""
    failures: dict[str, ItemInRun] = {}
    for reading in reruns:
        for id_ in item_ids & reading.items.keys():
            item = reading.items[id_]
            if not item.count("failed") or candidate.items[id_].edit_since(item):
                continue
            if item.failing:
                failures[id_] = ItemInRun(reading.run, item)
            elif item.passed and not (accepted and reading.run.order <= accepted.order):
                failures.setdefault(id_, ItemInRun(reading.run, item))
    return failures


def without_retried_passes(
    candidate: Reading, safety: Set[str], in_reruns: dict[str, ItemInRun], policy: Policy
) -> Reading:
    failing = {
        id_: replace(candidate.items[id_], outcome=result.item.outcome, trials=result.item.trials)
        for id_, result in in_reruns.items()
    }
    for id_, item in candidate.items.items():
        # `run` never repeats a safety item's judged failure, but the tag may have come later.
        unsafe = id_ in safety and len(item.first_trials) == 1 and item.count("failed") > 0
        if item.passed_on_repeat and (unsafe or policy.flaky_policy == "count"):
            failing[id_] = replace(item, outcome="failed")
    return replace(candidate, items=candidate.items | failing)
