"""Experiment records: listing them, and adding to their config."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any
from uuid import UUID

import msgspec

from opik_gate.decision.runs import ACCEPTANCE_KEY, Run, Suite
from opik_gate.errors import Blocked
from opik_gate.opik_api import wire
from opik_gate.opik_api.client import Opik
from opik_gate.opik_api.pages import read_list
from opik_gate.tags import parse_tags


def list_runs(opik: Opik, suite: Suite) -> list[Run]:
    # The parameter really is camelCase; `dataset_id` is ignored and lists the whole workspace.
    records = read_list(opik, "experiments", wire.Experiment, 500, datasetId=suite.id)
    return [_run(record, suite.project_id) for record in records if record.dataset_id == suite.id]


def get_run(opik: Opik, run_id: str) -> Run:
    return _run(_record(opik, run_id), None)


def add_to_config(opik: Opik, run_id: str, key: str, value: Any, tags: Sequence[str] = ()) -> None:
    """Opik replaces a config whole, so read it afresh and send every other key back untouched."""
    try:
        stored = _record(opik, run_id).metadata
        config = msgspec.json.decode(stored, type=dict[str, msgspec.Raw] | None) or {}
    except msgspec.ValidationError:
        raise Blocked(
            "The run's config is not a JSON object, so nothing can be added to it.",
            "Run the suite again with a dict as experiment_config.",
        ) from None
    body = {"metadata": config | {key: value}} | ({"tags_to_add": list(tags)} if tags else {})
    opik.write("PATCH", f"experiments/{run_id}", body)


def _record(opik: Opik, run_id: str) -> wire.Experiment:
    step = "Copy the run's id from the Experiments page in Opik."
    try:
        uuid = UUID(run_id.strip())
    except ValueError:
        raise Blocked(f"'{run_id}' is not a run id.", step) from None
    if record := opik.find(f"experiments/{uuid}", wire.Experiment):
        return record
    raise Blocked(f"There is no run with the id {uuid}.", step)


def _run(record: wire.Experiment, suite_project_id: str | None) -> Run:
    config = msgspec.json.decode(record.metadata)
    config = config if isinstance(config, dict) else {}
    prompts = record.prompt_versions or ()
    return Run(
        id=record.id,
        name=record.name or record.id,
        suite_id=record.dataset_id,
        created_at=record.created_at,
        version=(record.dataset_version_summary or wire.VersionName()).version_name,
        project_id=record.project_id or suite_project_id,
        config=config,
        tags=parse_tags(record.tags),
        prompt_versions=frozenset(p.prompt_version_id or p.commit or "" for p in prompts),
        status=record.status,
        regular=record.type == "regular",
        accepted_at=_accepted_at(config),
        trace_count=record.trace_count or 0,
    )


def _accepted_at(config: dict[str, Any]) -> datetime | None:
    with suppress(KeyError, TypeError, ValueError):
        moment: datetime = msgspec.convert(config[ACCEPTANCE_KEY]["at"], wire.Moment)
        return moment
    return None
