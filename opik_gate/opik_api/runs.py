"""Experiment records, and the verdicts and acceptances that we keep in their configs."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

import msgspec
from msgspec import ValidationError, convert

from opik_gate.decision.runs import Acceptance, RecordedVerdict, Run, Suite
from opik_gate.errors import Blocked
from opik_gate.opik_api import wire
from opik_gate.opik_api.client import Opik
from opik_gate.opik_api.pages import read_list
from opik_gate.tags import parse_tags

_VERDICT_KEY = "verdict"
_ACCEPTANCE_KEY = "baseline_accepted"
_BASELINE_TAG = "baseline"
NOT_THE_USERS = (_VERDICT_KEY, _ACCEPTANCE_KEY, "_opik_resume")


class _StoredAcceptance(msgspec.Struct):
    at: wire.Moment
    safety_items: frozenset[str] | None = None


def list_runs(opik: Opik, suite: Suite) -> list[Run]:
    # The parameter really is camelCase; `dataset_id` is ignored and lists the whole workspace.
    records = read_list(opik, "experiments", wire.Experiment, 500, datasetId=suite.id)
    return [_run(record, suite.project_id) for record in records if record.dataset_id == suite.id]


def get_run(opik: Opik, run_id: str) -> Run:
    return _run(_record(opik, run_id), None)


def store_verdict(opik: Opik, run_id: str, verdict: dict[str, Any]) -> None:
    """Every write makes Opik rebuild the run, so an unchanged verdict is left alone."""
    config = _config(opik, run_id)
    stored = msgspec.json.decode(config.get(_VERDICT_KEY, wire.NULL))
    if not (isinstance(stored, dict) and verdict.items() <= stored.items()):
        _write(opik, run_id, config | {_VERDICT_KEY: verdict | {"at": datetime.now(UTC)}})


def store_acceptance(opik: Opik, run_id: str, reason: str, safety_items: Sequence[str]) -> None:
    acceptance = {"reason": reason, "at": datetime.now(UTC), "safety_items": safety_items}
    config = _config(opik, run_id) | {_ACCEPTANCE_KEY: acceptance}
    _write(opik, run_id, config, tags_to_add=[_BASELINE_TAG])


def _config(opik: Opik, run_id: str) -> dict[str, Any]:
    """Opik replaces a config whole, so read it afresh and send every other key back untouched."""
    try:
        stored = _record(opik, run_id).metadata
        return msgspec.json.decode(stored, type=dict[str, msgspec.Raw] | None) or {}
    except ValidationError:
        raise Blocked(
            "The run's config is not a JSON object, so nothing can be added to it.",
            "Run the suite again with a dict as experiment_config.",
        ) from None


def _write(opik: Opik, run_id: str, config: dict[str, Any], **fields: Any) -> None:
    opik.write("PATCH", f"experiments/{run_id}", {"metadata": config} | fields)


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
    tags, scored = parse_tags(record.tags), record.evaluation_method == "dataset"
    scores = frozenset(score.name for score in record.feedback_scores or ())
    return Run(
        id=record.id,
        name=record.name or record.id,
        suite_id=record.dataset_id,
        created_at=record.created_at,
        version=(record.dataset_version_summary or wire.VersionName()).version_name,
        project_id=record.project_id or suite_project_id,
        config={key: value for key, value in config.items() if key not in NOT_THE_USERS},
        tags=tags,
        prompt_versions=frozenset(p.id or p.commit for p in record.prompt_versions or ()),
        status=record.status,
        regular=record.type == "regular",
        trial_count=record.trace_count or 0,
        # For a plain dataset Opik counts no judged items, so its trials are the best guess.
        judged_items=(record.trace_count if scores and scored else record.total_count) or 0,
        p90_ms=(record.duration or {}).get("p90") or 0,
        mean_cost=record.total_estimated_cost_avg or 0,
        scores=scores,
        verdict=_verdict(config),
        acceptance=_acceptance(config, record.created_at) if _BASELINE_TAG in tags else None,
    )


def _verdict(config: dict[str, Any]) -> RecordedVerdict | None:
    with suppress(ValidationError):  # the user may have a key of that name too
        return convert(config.get(_VERDICT_KEY), RecordedVerdict)
    return None


def _acceptance(config: dict[str, Any], created_at: datetime) -> Acceptance:
    with suppress(ValidationError):
        stored = convert(config.get(_ACCEPTANCE_KEY), _StoredAcceptance)
        return Acceptance(stored.at, stored.safety_items)
    return Acceptance(created_at)  # tagged by hand, and Opik does not say when
