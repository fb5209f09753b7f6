"""What the suite already holds of these cases."""

from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from opik_gate.capturing.case import Batch, Case
from opik_gate.capturing.inputs import tested_item_id
from opik_gate.decision.runs import Suite
from opik_gate.opik_api import items, wire
from opik_gate.opik_api.trials import source_trace_of


def item_finder(batch: Batch, suite: Suite) -> Callable[[Case], wire.WholeItem | None]:
    """A way to look up each case's item. For many, one read of the suite beats asking for each."""
    opik = batch.opik
    every = items.all_items(opik, suite) if batch.request.many else None
    by_trace = {source_trace_of(item): item for item in (every or {}).values()}

    def by_id(item_id: str) -> wire.WholeItem | None:
        return items.item_by_id(opik, suite, item_id) if every is None else every.get(item_id)

    def item_of(case: Case) -> wire.WholeItem | None:
        known = case.existing.id if case.existing else tested_item_id(case.trace)
        if known and (item := by_id(known)):
            return item
        if case.trace and every is None:
            return items.item_of_trace(opik, suite, case.trace.id)
        return (case.trace and by_trace.get(case.trace.id)) or by_id(item_id_of(case, suite))

    return item_of


def item_id_of(case: Case, suite: Suite) -> str:
    return items.derived_id(suite, case.trace_id, case.description)


def without_repeats(batch: Batch) -> Batch:
    """Of traces with one input, only the one that people said most about is captured."""
    if not batch.request.many:
        return batch

    def key(given: object, history: object) -> bytes:
        return msgspec.json.encode([given, history or None], order="sorted")

    def feedback(case: Case) -> int:
        return len(case.trace.feedback) if case.trace else 0

    held = items.all_items(batch.opik, batch.suite).values() if batch.suite else ()
    first = {key(i.data.get("input", i.data), i.data.get("history")): f"item {i.id}" for i in held}
    cases = list(batch.cases)
    for number, case in sorted(enumerate(cases), key=lambda pair: -feedback(pair[1])):
        if case.input and case.trace and not (case.existing or case.ended):
            same = key(msgspec.json.decode(case.input), case.history)
            if same in first:
                cases[number] = replace(
                    case.noting(f"It has the input of {first[same]}."), ended="skipped"
                )
            first.setdefault(same, f"trace {case.trace.id}")
    return replace(batch, cases=cases)
