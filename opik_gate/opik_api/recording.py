"""Writing a verdict or an acceptance onto a run."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, get_args

import msgspec

from opik_gate.decision.runs import HeldRun
from opik_gate.decision.verdict import Status
from opik_gate.errors import Blocked
from opik_gate.opik_api import wire
from opik_gate.opik_api.client import Opik
from opik_gate.opik_api.masks import check_unmasked
from opik_gate.opik_api.runs import ACCEPTANCE_KEY, BASELINE_TAG, HOLD_TAG, VERDICT_KEY, get_record

_TAGS = [f"gate:{status}" for status in get_args(Status)]
_SCORE = "gate"


def store_verdict(opik: Opik, run_id: str, verdict: dict[str, Any]) -> None:
    """Every write makes Opik rebuild the run, so whatever is unchanged is left alone."""
    record = get_record(opik, run_id)
    changes = _on_show(record, verdict["status"])
    stored = msgspec.json.decode(_config(record).get(VERDICT_KEY, wire.NULL))
    try:
        if not (isinstance(stored, dict) and verdict.items() <= stored.items()):
            changes |= _config_with(record, VERDICT_KEY, verdict)
    finally:
        if changes:
            opik.write("PATCH", f"experiments/{run_id}", changes)


def mark_baseline(opik: Opik, baseline_id: str, held: HeldRun) -> None:
    """A sign of the hold that outlives the held run. Only the newest hold's is kept."""
    marks = [tag for tag in get_record(opik, baseline_id).tags or () if tag.startswith(HOLD_TAG)]
    mark = f"{HOLD_TAG}{held.id}:{held.committed_at}"
    if all(earlier < mark for earlier in marks):
        changes = {"tags_to_add": [mark], "tags_to_remove": marks}
        opik.write("PATCH", f"experiments/{baseline_id}", changes)


def store_acceptance(opik: Opik, run_id: str, reason: str, safety_items: Sequence[str]) -> None:
    acceptance = {"reason": reason, "safety_items": safety_items}
    changes = _config_with(get_record(opik, run_id), ACCEPTANCE_KEY, acceptance)
    opik.write("PATCH", f"experiments/{run_id}", changes | {"tags_to_add": [BASELINE_TAG]})


def _on_show(record: wire.Experiment, status: str) -> dict[str, Any]:
    """The changes to the tag and the score, which Opik's list of runs shows."""
    changes: dict[str, Any] = {}
    tag, earlier = f"gate:{status}", [t for t in record.tags or () if t in _TAGS]
    if earlier != [tag]:
        changes |= {"tags_to_add": [tag], "tags_to_remove": [t for t in earlier if t != tag]}
    scores = {score.name: score.value for score in record.experiment_scores or ()}
    if scores.get(_SCORE) != (value := int(status == "ship")):
        merged = scores | {_SCORE: value}  # Opik replaces them all
        changes["experiment_scores"] = [{"name": n, "value": v} for n, v in merged.items()]
    return changes


def _config_with(record: wire.Experiment, key: str, value: dict[str, Any]) -> dict[str, Any]:
    """Opik replaces a config whole, so every other key is sent back as it came."""
    others = {name: raw for name, raw in _config(record).items() if name != key}
    users = {name: raw for name, raw in others.items() if name not in (VERDICT_KEY, ACCEPTANCE_KEY)}
    check_unmasked(users, "The run's config", f"tag the run `{BASELINE_TAG}` in Opik")
    return {"metadata": others | {key: value | {"at": datetime.now(UTC)}}}


def _config(record: wire.Experiment) -> dict[str, msgspec.Raw]:
    try:
        return msgspec.json.decode(record.metadata, type=dict[str, msgspec.Raw] | None) or {}
    except msgspec.ValidationError:
        raise Blocked(
            "The run's config is not a JSON object, so nothing can be added to it.",
            "Run the suite again with a dict as experiment_config.",
        ) from None
