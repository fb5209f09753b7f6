"""Writing a run. While it is marked as running, Opik takes no snapshot that could lack trials."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from opik_gate.decision.runs import Run, Suite
from opik_gate.opik_api import wire
from opik_gate.opik_api.client import Opik
from opik_gate.opik_api.sdk import id_helpers

_RECORDS_PER_WRITE = 1000


def start_run(
    opik: Opik, run: Run, tags: Sequence[str], suite: Suite, version: wire.Version, project: str
) -> None:
    body = {
        "id": run.id,
        "name": run.name,
        "dataset_name": suite.name,
        "dataset_version_id": version.id,
        "project_name": project,
        "metadata": run.config,
        "tags": list(tags),
        "evaluation_method": "evaluation_suite",
        "status": "running",
    }
    opik.write("POST", "experiments", body)


def end_run(
    opik: Opik,
    run_id: str,
    project: str,
    trials: Sequence[dict[str, Any]],
    status: Literal["completed", "cancelled"],
) -> None:
    """Each trial is a `dataset_item_id`, a `trace_id` and an `execution_policy`."""
    shared = {"experiment_id": run_id, "project_name": project}
    records = [trial | shared | {"id": id_helpers.generate_id()} for trial in trials]
    for start in range(0, len(records), _RECORDS_PER_WRITE):
        body = {"experiment_items": records[start : start + _RECORDS_PER_WRITE]}
        opik.write("POST", "experiments/items", body)
    opik.write("PATCH", f"experiments/{run_id}", {"status": status})
    if status == "completed":
        opik.write("POST", "experiments/finish", {"ids": [run_id]})  # Opik's alerts listen for it


def store_results(
    opik: Opik, project: str, by_trace: Mapping[str, Sequence[dict[str, Any]]]
) -> None:
    """Each result is an assertion's `name`, `status` and `reason`."""
    records = [
        result | {"entity_id": trace_id, "project_name": project, "source": "sdk"}
        for trace_id, results in by_trace.items()
        for result in results
    ]
    for start in range(0, len(records), _RECORDS_PER_WRITE):
        batch = records[start : start + _RECORDS_PER_WRITE]
        opik.write("PUT", "assertion-results", {"entity_type": "TRACE", "assertion_results": batch})
