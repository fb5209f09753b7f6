"""Finding runs, and reading the verdicts and acceptances that we keep in their configs."""

import re
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec
from msgspec import ValidationError, convert
from msgspec.structs import replace

from opik_gate.decision.runs import HeldRun, Origin, RecordedAcceptance, RecordedVerdict, Run, Suite
from opik_gate.errors import Blocked, NoSuchName
from opik_gate.opik_api import wire
from opik_gate.opik_api.client import Opik
from opik_gate.opik_api.concurrency import in_parallel
from opik_gate.opik_api.pages import read_list
from opik_gate.text.addresses import as_address, as_id
from opik_gate.text.tags import parse_tags

VERDICT_KEY = "verdict"
ACCEPTANCE_KEY = "baseline_accepted"
ORIGIN_KEY = "opik_gate"
BASELINE_TAG = "baseline"
HOLD_TAG = "gate:baseline-of-hold:"  # and then the held run's id, and its commit's time
_HOLD = re.compile(rf"{HOLD_TAG}(.+):(\d+)")
NOT_THE_USERS = (VERDICT_KEY, ACCEPTANCE_KEY, ORIGIN_KEY, "_opik_resume")
_NAME_A_RUN = "Copy the run's id or link from the Experiments page in Opik."


class _StoredAcceptance(msgspec.Struct):
    at: wire.Moment
    safety_items: frozenset[str] | None = None
    reason: str = ""


def list_runs(opik: Opik, suite: Suite) -> list[Run]:
    # The parameter really is camelCase; `dataset_id` is ignored and lists the whole workspace.
    records = read_list(opik, "experiments", wire.Experiment, 5000, datasetId=suite.id)
    return [_run(record, suite.project_id) for record in records if record.dataset_id == suite.id]


def get_run(opik: Opik, run_id: str) -> Run:
    return _run(get_record(opik, run_id), None)


def get_record(opik: Opik, run_id: str) -> wire.Experiment:
    if record := opik.find(f"experiments/{run_id}", wire.Experiment):
        return record
    raise NoSuchName(f"There is no run with the id {run_id}.", _NAME_A_RUN)


def find_runs(opik: Opik, text: str, suite: Suite | None = None) -> list[Run]:
    """By id, name or link. A link can show two, and then the baseline comes first."""
    if run_id := as_id(text):
        return [get_run(opik, run_id)]
    if not (address := as_address(text)):
        return [_run_named(opik, text.strip(), suite)]
    if len(address.run_ids) not in (1, 2):
        raise Blocked(f"That link shows {len(address.run_ids)} runs, not one or two.", _NAME_A_RUN)
    runs = in_parallel(lambda run_id: get_run(opik, run_id), address.run_ids)
    if runs[0].order > runs[-1].order:  # read the wrong way round, regressions would be fixes
        raise Blocked(
            "That link shows the newer run first, so either could be the candidate: "
            f"{runs[0].label} or {runs[1].label}.",
            "Name the runs by their ids.",
        )
    return runs


def _run_named(opik: Opik, name: str, suite: Suite | None) -> Run:
    holding = read_list(
        opik, "experiments", wire.Experiment, name=name, datasetId=suite and suite.id
    )
    named = [record for record in holding if record.name.casefold() == name.casefold()]
    if not named:
        raise NoSuchName(f"'{name}' is not a run's id, name or link.", _NAME_A_RUN)
    if named[1:]:
        some = (f"{r.id} ({r.dataset_name}, {r.created_at:%Y-%m-%d %H:%M})" for r in named[:5])
        raise Blocked(f"{len(named)} runs are named '{name}'.", f"Give an id: {', '.join(some)}.")
    return _run(named[0], None)


def _run(record: wire.Experiment, suite_project_id: str | None) -> Run:
    config = msgspec.json.decode(record.metadata)
    config = config if isinstance(config, dict) else {}
    tags, scored = parse_tags(record.tags), record.evaluation_method == "dataset"
    scores = frozenset(score.name for score in record.feedback_scores or ())
    prompts, holds = record.prompt_versions or (), filter(None, map(_HOLD.fullmatch, tags))
    return Run(
        id=record.id,
        name=record.name or record.id,
        suite_id=record.dataset_id,
        created_at=record.created_at,
        version=(record.dataset_version_summary or wire.VersionName()).version_name,
        project_id=record.project_id or suite_project_id,
        config={key: value for key, value in config.items() if key not in NOT_THE_USERS},
        tags=tags,
        prompt_versions=frozenset(prompt.id or prompt.commit for prompt in prompts),
        prompts={p.prompt_name: p.version_number or p.commit for p in prompts},
        status=record.status,
        regular=record.type == "regular",
        trial_count=record.trace_count or 0,
        # For a plain dataset Opik counts no judged items, so its trials are the best guess.
        judged_items=(record.trace_count if scores and scored else record.total_count) or 0,
        none_passed=bool(record.total_count) and not record.passed_count,
        p90_ms=(record.duration or {}).get("p90") or 0,
        mean_cost=record.total_estimated_cost_avg or 0,
        scores=scores,
        verdict=_verdict(config),
        acceptance=_acceptance(config, record.created_at) if BASELINE_TAG in tags else None,
        origin=_stored(config.get(ORIGIN_KEY), Origin) or Origin(),
        baseline_of_holds=frozenset(HeldRun(hold[1], int(hold[2])) for hold in holds),
        updated_at=record.last_updated_at,
    )


def _verdict(config: dict[str, Any]) -> RecordedVerdict | None:
    verdict = _stored(config.get(VERDICT_KEY), RecordedVerdict)
    if verdict and "passed_gate" not in config[VERDICT_KEY]:  # 0.1.0 stored it
        return replace(verdict, passed_gate=verdict.status == "ship", format=1)
    return verdict


def _acceptance(config: dict[str, Any], created_at: datetime) -> RecordedAcceptance:
    if not (stored := _stored(config.get(ACCEPTANCE_KEY), _StoredAcceptance)):
        return RecordedAcceptance(created_at)  # tagged by hand, and Opik does not say when
    # 0.1.0 listed no safety items, since it forgave them all, and it knew of no branches.
    return RecordedAcceptance(
        stored.at, stored.safety_items, stored.reason, stored.safety_items is None
    )


def _stored[T](value: Any, shape: type[T]) -> T | None:
    with suppress(ValidationError):  # the user may have a key of that name too
        return convert(value, shape)
    return None
