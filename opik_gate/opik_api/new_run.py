"""Writing a run. While it is marked as running, Opik takes no snapshot that could lack trials."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from threading import Event, Lock, Thread
from typing import Any

import msgspec
from msgspec import Raw

from opik_gate.decision.runs import Origin, Run, Suite
from opik_gate.errors import Blocked
from opik_gate.opik_api import wire
from opik_gate.opik_api.client import Opik, Refused, patiently
from opik_gate.opik_api.concurrency import in_parallel
from opik_gate.opik_api.runs import ORIGIN_KEY
from opik_gate.opik_api.sdk import id_helpers

HEARTBEAT_SECONDS = 60.0
TRIALS_PER_BATCH = 128
_BYTES_PER_WRITE = 16_000_000
_RECORDS_PER_WRITE = 1000  # Opik's limit
_WHAT_IS_MEASURED = ["id", "trace_id", "parent_span_id", "project_name", "source", "type", "model"]
_WHAT_IS_MEASURED += ["provider", "start_time", "end_time", "usage", "total_estimated_cost"]
# By the key that holds its records: a write's method, path and other fields.
_WRITES: dict[str, tuple[str, str, dict[str, str]]] = {
    "traces": ("POST", "traces/batch", {}),
    "spans": ("POST", "spans/batch", {}),
    "assertion_results": ("PUT", "assertion-results", {"entity_type": "TRACE"}),
    "experiment_items": ("POST", "experiments/items", {}),
}


class RunWriter:
    """One batch is on its way while the next fills. In an outage, whoever adds to it waits."""

    def __init__(self, opik: Opik, run: Run, project: str) -> None:
        self._opik, self._run, self._project = opik, run, project
        self._sender, self._lock, self._giving_up = ThreadPoolExecutor(1), Lock(), Event()
        self._batch: dict[str, list[Raw]] = {key: [] for key in _WRITES}
        self._bytes, self._linked = 0, False
        self.refused_spans: list[str] = []  # why each was sent without its contents
        self._sending: Future[Any] = self._sender.submit(bool)
        self._heart, self._ending = Thread(target=self._beat, daemon=True), Event()

    def start(self, tags: Sequence[str], suite: Suite, version_id: str) -> None:
        origin = self._run.origin
        body = {
            "id": self._run.id,
            "name": self._run.name,
            "dataset_name": suite.name,
            "dataset_version_id": version_id,
            "project_name": self._project,
            "metadata": self._run.config | ({ORIGIN_KEY: origin} if origin != Origin() else {}),
            "tags": list(tags),
            "type": "regular" if self._run.regular else "trial",
            "evaluation_method": "evaluation_suite",
            "status": "running",
        }
        self._opik.write("POST", "experiments", body)
        self._heart.start()

    def add(
        self, trace: dict[str, Any], spans: list[Raw], results: list[wire.AssertionResult]
    ) -> None:
        about = {"entity_id": trace["id"], "project_name": self._project, "source": "sdk"}
        records = [
            about | {"name": r.value, "status": "passed" if r.passed else "failed"} | _reason(r)
            for r in results
        ]
        with self._lock:
            self._extend(traces=[trace], spans=spans, assertion_results=records)
            if len(self._batch["traces"]) >= TRIALS_PER_BATCH or self._bytes >= _BYTES_PER_WRITE:
                self._send_batch()

    def link(self, trials: Sequence[dict[str, Any]]) -> None:
        """Send all that is left. Each is a `dataset_item_id`, `trace_id` and `execution_policy`."""
        shared = {"experiment_id": self._run.id, "project_name": self._project}
        with self._lock:
            if not self._linked:
                records = [one | shared | {"id": id_helpers.generate_id()} for one in trials]
                self._extend(experiment_items=records)
                self._linked = True
            self._send_batch()

    def complete(self) -> None:
        self._sending.result()
        self._end("completed")
        if self._run.regular:
            with suppress(Blocked):  # it only sets off Opik's alerts
                self._opik.write("POST", "experiments/finish", {"ids": [self._run.id]})

    def cancel(self, trials: Sequence[dict[str, Any]]) -> None:
        self._giving_up.set()
        with suppress(Blocked):
            self.link(trials)
            self._sending.result()
        self._end("cancelled")

    def _beat(self) -> None:
        """So that the nightly can tell a slow run from one that was killed."""
        while not self._ending.wait(HEARTBEAT_SECONDS):
            with suppress(Blocked):
                self._opik.write("PATCH", f"experiments/{self._run.id}", {"name": self._run.name})

    def _end(self, status: str) -> None:
        self._ending.set()
        self._heart.join()  # Opik rewrites the whole record, so a late beat could undo the status
        self._write("PATCH", f"experiments/{self._run.id}", {"status": status})

    def _extend(self, **records: Sequence[Any]) -> None:
        for key, some in records.items():
            encoded = [Raw(msgspec.json.encode(record)) for record in some]
            self._batch[key] += encoded
            self._bytes += sum(map(len, encoded))

    def _send_batch(self) -> None:
        self._sending.result()
        writes = [(key, part) for key, records in self._batch.items() for part in _parts(records)]
        self._batch, self._bytes = {key: [] for key in _WRITES}, 0
        self._sending = self._sender.submit(in_parallel, self._send, writes, len(_WRITES))

    def _send(self, write: tuple[str, list[Raw]]) -> None:
        key, records = write
        method, path, fields = _WRITES[key]
        try:
            self._write(method, path, fields | {key: records})
        except Refused as refusal:
            if key != "spans" or refusal.status not in (400, 413, 422):
                raise
            # One span of the application's that Opik dislikes must not cost the others.
            if half := len(records) // 2:
                self._send((key, records[:half]))
                self._send((key, records[half:]))
            else:  # its cost must still count
                span = msgspec.json.decode(records[0])
                bare = {name: span[name] for name in _WHAT_IS_MEASURED if name in span}
                self._write(method, path, {key: [bare | {"name": "refused by Opik"}]})
                self.refused_spans.append(refusal.reason)

    def _write(self, method: str, path: str, body: dict[str, Any]) -> None:
        patiently(lambda: self._opik.write(method, path, body), self._giving_up)


def _reason(result: wire.AssertionResult) -> dict[str, str]:
    return {"reason": result.reason} if result.reason else {}


def _parts(records: list[Raw]) -> Iterator[list[Raw]]:
    for start in range(0, len(records), _RECORDS_PER_WRITE):
        yield records[start : start + _RECORDS_PER_WRITE]
