"""Check that each item exists and may be waived, then write its waiver into the policy file."""

from collections.abc import Sequence
from datetime import UTC, date, datetime
from typing import Any, Literal

from msgspec import Struct

from opik_gate.errors import Blocked, NoSuchName
from opik_gate.opik_api.client import Opik, connect
from opik_gate.opik_api.items import find_item
from opik_gate.opik_api.trials import tags_of
from opik_gate.policy.edit import add_waivers
from opik_gate.policy.load import FILE_NAME, LoadedPolicy, project_root
from opik_gate.policy.model import Waiver
from opik_gate.policy.values import as_day
from opik_gate.text.addresses import as_id, item_id_in


class WaivedItem(Struct):
    dataset_item_id: str
    suite: str
    input: Any
    url: str


class Waived(Struct, kw_only=True):
    status: Literal["waived"] = "waived"
    items: list[WaivedItem]
    owner: str
    reason: str
    expires: date
    path: str


def waive(
    named: Sequence[str], reason: str, owner: str, until: str, policy: LoadedPolicy
) -> Waived:
    if not (reason.strip() and owner.strip()):
        raise Blocked("A waiver needs a reason and an owner.", "Say why, and who will fix it.")
    expires, opik = _last_day(until), connect()
    items = [_waivable(opik, text, policy) for text in named]
    path = policy.path or project_root() / FILE_NAME
    add_waivers(
        path,
        [
            (
                one.suite,
                Waiver(item=one.dataset_item_id, reason=reason, owner=owner, expires=expires),
            )
            for one in items
        ],
    )
    return Waived(items=items, owner=owner, reason=reason, expires=expires, path=str(path))


def _last_day(text: str) -> date:
    step = "Give the waiver's last day, such as --until 2030-12-31."
    try:
        day = as_day(text)
    except ValueError as error:
        raise Blocked(f"--until cannot be '{text}': {error}.", step) from None
    if day < datetime.now(UTC).date():
        raise Blocked(f"{day} is in the past.", step)
    return day


def _waivable(opik: Opik, text: str, policy: LoadedPolicy) -> WaivedItem:
    item_id = as_id(item_id_in(text))
    if not (found := item_id and find_item(opik, item_id)):
        raise NoSuchName(
            f"No suite has the item '{text}'.", "Copy its id or link from the report of the hold."
        )
    suite, item = found
    rules, tags = policy.for_suite(suite.name).rules, tags_of(item)
    if rules.is_safety(tags) or rules.is_must_pass(tags):
        raise Blocked(
            f"Item {item.id} is a safety or must-pass item, and those are never waived.",
            "Fix it. A safety item can also be forgiven with `opik-gate accept --include-safety`.",
        )
    return WaivedItem(
        item.id, suite.name, item.data.get("input", item.data), opik.links.item(suite, item.id)
    )
