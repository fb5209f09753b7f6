"""Compare rows: the trials of several runs in one query."""

from collections import Counter
from collections.abc import Callable, Sequence, Set
from typing import Any

from msgspec.structs import replace

from opik_gate.decision.items import Item, Reading
from opik_gate.decision.runs import Run
from opik_gate.opik_api import wire
from opik_gate.opik_api.client import TRY_AGAIN, BadRead, Opik, rereading
from opik_gate.opik_api.pages import equals, read_all
from opik_gate.opik_api.trials import made_by_server

RUNS_PER_QUERY = 100  # their ids go in the URL
TRIALS_PER_PAGE = 12_000
_MOST_ROWS_PER_PAGE = 2000

Convert = Callable[[wire.Item, list[wire.Trial]], Item]
_Row = dict[str, tuple[Item, bool]]  # by run: the item, and whether Opik's server ran it


def all_rows(
    opik: Opik, runs: Sequence[Run], items: int, convert: Convert, only: Set[str] | None = None
) -> list[Reading]:
    """`items` is about how many rows to expect. With `only`, the others are merely counted."""
    trials_per_row = max(1, sum(run.trial_count for run in runs) // max(1, items))
    size = min(_MOST_ROWS_PER_PAGE, max(1, TRIALS_PER_PAGE // trials_per_row))

    def split(row: wire.Item) -> tuple[list[str], _Row]:
        run_ids = [trial.experiment_id for trial in row.experiment_items]
        return run_ids, _split(row, convert) if only is None or row.id in only else {}

    def attempt() -> list[Reading]:
        rows = read_all(opik, _path(runs), wire.Item, split, size, **_of(runs)).values()
        counts = Counter(run_id for run_ids, _ in rows for run_id in run_ids)
        for run in runs:
            if counts[run.id] < run.trial_count:
                gave = f"{counts[run.id]:,} of the {run.trial_count:,} trials"
                raise BadRead(f"Opik gave {gave} of {run.label}.", TRY_AGAIN)
        return _readings(runs, [row for _, row in rows])

    return rereading(attempt)


def first_rows(opik: Opik, run: Run, size: int, convert: Convert) -> Reading:
    def attempt() -> Reading:
        page = opik.get(_path([run]), wire.Page[wire.Item], size=size, **_of([run]))
        if len({row.id for row in page.content}) < min(size, page.total):
            raise BadRead(f"Opik left out items of {run.label}.", TRY_AGAIN)
        [reading] = _readings([run], [_split(row, convert) for row in page.content])
        return replace(reading, whole=False)

    return rereading(attempt)


def one_row(opik: Opik, runs: Sequence[Run], item_id: str, convert: Convert) -> dict[str, Item]:
    """The item, by run. Opik has no filter for several ids, and miscounts with this one."""
    page = opik.get(_path(runs), wire.Page[wire.Item], filters=[equals("id", item_id)], **_of(runs))
    rows = (_split(row, convert) for row in page.content if row.id == item_id)
    return {run_id: item for row in rows for run_id, (item, _) in row.items()}


def _path(runs: Sequence[Run]) -> str:
    return f"datasets/{runs[0].suite_id}/items/experiments/items"


def _of(runs: Sequence[Run]) -> dict[str, Any]:
    return {"experiment_ids": [run.id for run in runs]}


def _split(row: wire.Item, convert: Convert) -> _Row:
    by_run: dict[str, list[wire.Trial]] = {}
    for record in row.experiment_items:
        by_run.setdefault(record.experiment_id, []).append(record)
    return {id_: (convert(row, some), made_by_server(some)) for id_, some in by_run.items()}


def _readings(runs: Sequence[Run], rows: list[_Row]) -> list[Reading]:
    readings = []
    for run in runs:
        found = [row[run.id] for row in rows if run.id in row]
        by_server = any(by_server for _, by_server in found)
        readings.append(Reading(run, {item.id: item for item, _ in found}, frozenset(), by_server))
    return readings
