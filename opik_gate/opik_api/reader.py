"""Reads the runs of one suite: each completely, each once, and only when Opik has caught up."""

import logging
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from opik_gate.concurrency import in_parallel
from opik_gate.decision.runs import Figures, Item, Reading, Run, Suite
from opik_gate.errors import Blocked
from opik_gate.opik_api import spans, wire
from opik_gate.opik_api.client import TRY_AGAIN, BadRead, Opik, rereading
from opik_gate.opik_api.pages import equals, read_all, read_list
from opik_gate.opik_api.trials import made_by_server, to_item

T = TypeVar("T")
log = logging.getLogger(__name__)

# Opik rebuilds its snapshot of a run about 65 s after the last write.
LAG = timedelta(minutes=2)
POLL_SECONDS = 5.0


class SuiteReader:
    def __init__(self, opik: Opik, suite: Suite, subgroup_key: str | None, wait: float) -> None:
        self.opik, self.suite, self._subgroup_key = opik, suite, subgroup_key
        self._deadline = time.monotonic() + wait
        self._readings: dict[str, Reading] = {}
        self._last_write: dict[str, datetime] = {}
        self._known: dict[tuple[str, str | None], Any] = {}

    def read(self, run: Run) -> Reading:
        return self.read_many([run])[0]

    def read_many(self, runs: Sequence[Run]) -> list[Reading]:
        pending = [run for run in runs if run.id not in self._readings]
        latest: dict[str, Reading | None] = {}
        in_parallel(self._version, {run.version for run in pending})  # most runs share theirs
        while pending:
            began = datetime.now(UTC)
            latest |= zip((r.id for r in pending), in_parallel(self._try, pending), strict=True)
            readings = [reading for reading in latest.values() if reading]
            costs = any(t.cost for r in readings for i in r.items.values() for t in i.trials)
            pending = [run for run in pending if self._lagging(run, latest[run.id], costs, began)]
            if pending:
                left = max(0.0, self._deadline - time.monotonic())
                names = ", ".join(run.name for run in pending)
                log.info("Waiting for Opik to catch up with %s (up to %.0f s more)", names, left)
                time.sleep(min(POLL_SECONDS, left))
        for run in runs:
            if run.id not in self._readings:
                self._readings[run.id] = latest[run.id] or self._read_now(run)
        return [self._readings[run.id] for run in runs]

    def app_figures(self, run: Run) -> Figures | None:
        return self._spans(run)[0]

    def trace_figures(self, run: Run) -> Figures:
        return self._once(
            "models", run.id, lambda: spans.read_trace_figures(self.opik, self.read(run))
        )

    def judge_model(self, run: Run) -> str | None:
        if isinstance(named := run.config.get("judge_model"), str) and named.strip():
            return named.strip()
        if ("spans", run.id) in self._known:
            return self._spans(run)[1]
        return self._once(
            "judge", run.id, lambda: spans.read_judge_model(self.opik, self.read(run))
        )

    def _spans(self, run: Run) -> tuple[Figures | None, str | None]:
        return self._once(
            "spans", run.id, lambda: spans.read_app_figures(self.opik, self.read(run))
        )

    def _once(self, kind: str, key: str | None, fetch: Callable[[], T]) -> T:
        if (kind, key) not in self._known:
            self._known[kind, key] = fetch()
        known: T = self._known[kind, key]
        return known

    def _try(self, run: Run) -> Reading | None:
        """Rows shift between pages while a run is being written, which is lag like any other."""
        try:
            return self._read_now(run)
        except BadRead:
            if self._lagging(run, None, False, datetime.now(UTC)):
                return None
            raise

    def _lagging(self, run: Run, reading: Reading | None, costs: bool, read_at: datetime) -> bool:
        if time.monotonic() >= self._deadline or (reading and not reading.may_be_lagging(costs)):
            return False
        # Trace lists are rate limited, so look only when what we know no longer settles it.
        if read_at - self._last_write.get(run.id, run.created_at) >= LAG:
            self._last_write[run.id] = self._newest_trace_at(run)
        return read_at - self._last_write.get(run.id, run.created_at) < LAG

    def _newest_trace_at(self, run: Run) -> datetime:
        if run.project_id is None:
            return run.created_at
        traces = self.opik.get(
            "traces",
            wire.Page[wire.Trace],
            project_id=run.project_id,
            filters=[equals("experiment_id", run.id)],
            exclude=["input", "output", "metadata"],
            size=1,
        ).content
        times = (at for t in traces for at in (t.start_time, t.end_time, t.last_updated_at) if at)
        return max(times, default=run.created_at)

    def _read_now(self, run: Run) -> Reading:
        version = self._version(run.version)
        if version.items_total >= 2000:
            log.info("Reading %s items of %s", f"{version.items_total:,}", run.name)
        return rereading(lambda: self._read_rows(run, version))

    def _read_rows(self, run: Run, version: wire.Version) -> Reading:
        by_server: set[bool] = set()

        def convert(row: wire.Item) -> Item:
            by_server.add(made_by_server(row))
            return to_item(row, version, self._subgroup_key)

        # One run per query: asked for two, Opik shows only the newer one's version of each item.
        path = f"datasets/{self.suite.id}/items/experiments/items"
        rows = read_all(
            self.opik,
            path,
            wire.Item,
            convert,
            first_size=50,
            most_size=2000,
            experiment_ids=[run.id],
        )
        items = {id_: item for id_, item in rows.items() if item.trials}
        if (count := sum(len(item.trials) for item in items.values())) < run.trace_count:
            raise BadRead(
                f"Opik gave {count:,} of the {run.trace_count:,} trials of {run.label}.", TRY_AGAIN
            )
        not_run: frozenset[str] = frozenset()
        if sum(item.stored_data is not None for item in items.values()) < version.items_total:
            not_run = self._once("ids", version.id, lambda: self._item_ids(version)) - items.keys()
        return Reading(run, items, frozenset(not_run), True in by_server)

    def _version(self, name: str | None) -> wire.Version:
        return self._once("version", name, lambda: self._fetch_version(name))

    def _fetch_version(self, name: str | None) -> wire.Version:
        path = f"datasets/{self.suite.id}/versions"
        if name:
            found = self.opik.find(f"{path}/retrieve", wire.Version, {"version_name": name})
        else:  # Opik shows a run with no version of its own as of the latest
            found = next(iter(self.opik.get(path, wire.Page[wire.Version], size=1).content), None)
        if found is None:
            raise Blocked(
                f"The suite '{self.suite.name}' has no version {name or 'yet'}.",
                "Add items to the suite, and run it again.",
            )
        return found

    def _item_ids(self, version: wire.Version) -> frozenset[str]:
        path, params = f"datasets/{self.suite.id}/items", {"version": version.version_hash}
        records = read_list(self.opik, path, wire.Record, 1000, truncate="true", **params)
        if not records:
            raise BadRead(f"Opik gave none of the items of {version.version_name}.", TRY_AGAIN)
        return frozenset(record.id for record in records)
