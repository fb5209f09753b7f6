"""Which items a run tries, and what each is asked."""

from collections.abc import Sequence

import msgspec

from opik_gate.decision.comparison import check_named_items
from opik_gate.errors import Blocked
from opik_gate.judging.answer import recorded_calls
from opik_gate.judging.checks import as_check
from opik_gate.opik_api import wire
from opik_gate.opik_api.trials import source_trace_of, tags_of
from opik_gate.text.chat import as_text
from opik_gate.text.tags import parse_tags

_TAG = "tag:"


def only(items: list[wire.WholeItem], names: Sequence[str]) -> list[wire.WholeItem]:
    """Each name is an item's or `tag:NAME`."""
    tagged = [name for name in names if name.strip().casefold().startswith(_TAG)]
    sources = {item.id: source_trace_of(item) for item in items}
    chosen = check_named_items([name for name in names if name not in tagged], sources)
    for name in tagged:
        tags = parse_tags(name.strip()[len(_TAG) :])
        if not (having := {item.id for item in items if tags & tags_of(item)}):
            known = ", ".join(sorted(set().union(*map(tags_of, items)))[:20]) or "none"
            raise Blocked(f"No item has the {name}.", f"Name one of the suite's tags: {known}.")
        chosen |= having
    return [item for item in items if item.id in chosen]


def recorded_tools(items: list[wire.WholeItem]) -> set[str]:
    turns = (turn for item in items for turn in (*(item.history or ()), item.data))
    return {call.name for turn in turns for call in recorded_calls(turn)}


def assertions_of(item: wire.WholeItem, shared: list[str]) -> list[str]:
    """Its own and the suite's. It blocks on any that could not be decided as it was meant."""
    own = readable_assertions(item.evaluators, f"Item {item.id}")
    if not own and (expected := item.data.get("expected_output")) not in (None, ""):
        own = [f"The response agrees with: {as_text(expected)}"]
    try:
        for assertion in own:
            as_check(assertion)
    except Blocked as error:
        raise Blocked(f"Item {item.id}: {error.reason}", error.next_step) from None
    return list(dict.fromkeys(shared + own))


def readable_assertions(evaluators: list[dict[str, object]] | None, whose: str) -> list[str]:
    found = []
    for one in msgspec.convert(evaluators or [], list[wire.Evaluator]):
        if one.type != "llm_judge":
            raise Blocked(
                f"{whose} has an evaluator of the type {one.type}, which no runner executes.",
                "Remove it. For code of your own, write the assertion `The check NAME passes`.",
            )
        if (assertions := one.assertions) is None or not all(a.text.strip() for a in assertions):
            raise Blocked(
                f"{whose} has an evaluator whose assertions cannot be read.",
                "Open it in Opik, and save its assertions again.",
            )
        found += [assertion.text for assertion in assertions]
    return found
