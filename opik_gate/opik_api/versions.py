"""A suite's versions, and the items in each."""

from opik_gate.decision.runs import Suite
from opik_gate.errors import Blocked
from opik_gate.opik_api import wire
from opik_gate.opik_api.client import Opik
from opik_gate.opik_api.items import all_items
from opik_gate.opik_api.pages import read_all
from opik_gate.opik_api.trials import tags_of


def get_version(opik: Opik, suite: Suite, name: str | None) -> wire.Version:
    path = f"datasets/{suite.id}/versions"
    if name:
        found = opik.find(f"{path}/retrieve", wire.Version, {"version_name": name})
    else:  # Opik shows a run with no version of its own as of the latest
        found = next(iter(opik.get(path, wire.Page[wire.Version], size=1).content), None)
    if found is None:
        raise Blocked(
            f"The suite '{suite.name}' has no version {name or 'yet'}.",
            "Add items to the suite, and run it again.",
        )
    return found


def item_count(opik: Opik, suite: Suite, version: wire.Version) -> int:
    """The list's own total. A version's `items_total` is a counter that Opik lets drift low."""
    return opik.get(_items(suite), wire.Page[wire.Record], size=1, **_of(version)).total


def item_tags(opik: Opik, suite: Suite, version: wire.Version) -> dict[str, frozenset[str]]:
    return read_all(opik, _items(suite), wire.Item, tags_of, 5000, **_of(version))


def items_to_run(opik: Opik, suite: Suite) -> tuple[wire.VersionToRun, list[wire.WholeItem]]:
    """The latest version and its items, each with the suite's policy unless it has its own."""
    latest = opik.get(f"datasets/{suite.id}/versions", wire.Page[wire.VersionToRun], size=1).content
    items = list(all_items(opik, suite, latest[0].version_hash).values()) if latest else []
    if not items:
        raise Blocked(
            f"The suite '{suite.name}' has no items.", "Add one with `opik-gate capture`."
        )
    for item in items:
        item.execution_policy = item.execution_policy or latest[0].execution_policy
    return latest[0], items


def _items(suite: Suite) -> str:
    return f"datasets/{suite.id}/items"


def _of(version: wire.Version) -> dict[str, str]:
    return {"version": version.version_hash, "truncate": "true"}
