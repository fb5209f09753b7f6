"""What accepting a run forgives. No next step offers `accept` without saying so."""

from collections.abc import Collection

from opik_gate.decision.items import Reading
from opik_gate.errors import Blocked
from opik_gate.policy.model import Policy
from opik_gate.text.wording import counted

_MOST_NAMED = 3


def offer_to_accept(candidate: Reading, safety_items: Collection[str]) -> str:
    failing = [item.id for item in candidate.items.values() if item.failing]
    unsafe = sum(id_ in safety_items for id_ in failing)
    command = f'`opik-gate accept {candidate.run.id} --reason "..."`'
    if not failing:
        return f"{command} forgives its latency and cost; no item fails"
    named = sorted(failing, key=lambda id_: (id_ not in safety_items, id_))[:_MOST_NAMED]
    which = ", ".join(named) + (", …" if failing[_MOST_NAMED:] else "")
    offer = f"{command} forgives its latency and cost and {counted(len(failing), 'failing item')}"
    safety = f", and needs --include-safety for {counted(unsafe, 'safety item')}" if unsafe else ""
    return f"{offer} ({which}){safety}"


def needs_accepting(reason: str, candidate: Reading, policy: Policy, first: str = "") -> Blocked:
    """The baseline cannot be used, and stays the baseline until a person names another."""
    safety = {i.id for i in candidate.items.values() if policy.is_safety(i.tags)}
    way_out = f"{first}, or make" if first else "Make"
    return Blocked(
        reason, f"{way_out} this run the baseline: {offer_to_accept(candidate, safety)}."
    )
