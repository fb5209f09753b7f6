"""Write the proven cases as one suite version, and read them back."""

import logging
import time

from msgspec import Struct
from msgspec.structs import replace

from opik_gate.capturing.case import Batch, Case
from opik_gate.capturing.existing import item_finder, item_id_of
from opik_gate.capturing.explain import explain
from opik_gate.capturing.item import as_read_back, item_for, same_test
from opik_gate.capturing.result import Capture
from opik_gate.decision.runs import Suite
from opik_gate.errors import Outage
from opik_gate.opik_api import items, wire
from opik_gate.opik_api.client import TRY_AGAIN
from opik_gate.opik_api.server import FIRST_WITH_WRITE_LOCK, server_version
from opik_gate.text.wording import counted

log = logging.getLogger(__name__)

PAUSE_SECONDS = 1.5
_WRITES = 10


class Stored(Struct, frozen=True):
    batch: Batch
    suite: Suite | None = None  # None: nothing was written
    version_before: str | None = None


def store(batch: Batch) -> Stored:
    batch = replace(batch, cases=[_unless_unchanged(batch, case) for case in batch.cases])
    if not batch.open_cases:
        return Stored(batch)
    if batch.suite is None:
        where = f"the suite '{batch.suite_name}' in the project '{batch.project.name}'"
        verb = "It would create" if batch.request.dry_run else "Created"
        batch = replace(batch, notes=[*batch.notes, f"{verb} {where}."])
    if batch.request.dry_run:
        return Stored(batch)
    if batch.suite is None:
        log.info("Creating %s", where)
    suite = batch.suite or items.create_suite(batch.opik, batch.suite_name, batch.project)
    missing = _look_for(batch, suite)[1]  # a retry, or another capture, may have written some
    version = items.latest_version(batch.opik, suite)
    items.put_items(batch.opik, suite, missing)
    return Stored(batch, suite, version)


def read_back(stored: Stored) -> Capture:
    batch, suite, opik = stored.batch, stored.suite, stored.batch.opik
    if suite is None:
        to_be = [
            as_read_back(item_for(batch.request, case, "", batch.policy.rules))
            for case in batch.open_cases
        ]
        return explain(batch, batch.suite.latest_version if batch.suite else None, to_be)
    writers_can_collide = server_version(opik) < FIRST_WITH_WRITE_LOCK
    put_back: set[str] = set()
    for _ in range(_WRITES):
        lost = []
        if writers_can_collide:
            time.sleep(PAUSE_SECONDS)
            lost = items.lost_since(opik, suite, stored.version_before)
        found, missing = _look_for(batch, suite)
        if not (missing or lost):
            notes = [*batch.notes, _put_back(put_back)] if put_back else batch.notes
            batch = replace(batch, suite=suite, notes=notes)
            return explain(batch, items.latest_version(opik, suite), found)
        put_back |= {item.id for item in lost} - {item.id for item in missing}
        items.put_items(opik, suite, list({item.id: item for item in lost + missing}.values()))
    ids = ", ".join(sorted({item.id for item in lost + missing})[:20])
    raise Outage(f"After storing, these are not in the suite's latest version: {ids}.", TRY_AGAIN)


def _unless_unchanged(batch: Batch, case: Case) -> Case:
    if case.ended or not case.existing:
        return case
    unchanged = same_test(case.existing, item_for(batch.request, case, "", batch.policy.rules))
    return replace(case, ended="exists") if unchanged else case


def _look_for(batch: Batch, suite: Suite) -> tuple[list[wire.WholeItem], list[wire.WholeItem]]:
    """The open cases' items that the suite has, and those that are still to be written."""
    item_of, found, missing = item_finder(batch, suite), [], []
    for case in batch.open_cases:
        held = item_of(case)
        if case.existing and held:  # someone may have edited it while the model was judging
            case = replace(case, existing=held)
        wanted = item_for(batch.request, case, item_id_of(case, suite), batch.policy.rules)
        if held and (not case.existing or same_test(held, wanted)):
            found.append(held)
        else:
            missing.append(wanted)
    return found, missing


def _put_back(ids: set[str]) -> str:
    return (
        f"Opik dropped {counted(len(ids), 'item')} that someone else wrote at the same moment. "
        f"Put back: {', '.join(sorted(ids)[:20])}."
    )
