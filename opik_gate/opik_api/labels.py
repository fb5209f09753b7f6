"""People's labels on trials, and the definition that puts one into Opik's Annotate panel."""

import httpx

from opik_gate.opik_api import wire
from opik_gate.opik_api.client import Opik, Refused
from opik_gate.opik_api.pages import read_all, read_list


def labels_of(opik: Opik, project_id: str, score: str) -> dict[str, float]:
    """By trace. From traces, because a run's own rows show a new label only a minute later."""

    def value(trace: wire.Trace) -> float | None:
        scores = trace.feedback_scores or ()
        return next((s.value for s in scores if s.name.casefold() == score.casefold()), None)

    scored = {"field": "feedback_scores", "key": score, "operator": ">=", "value": "0"}
    params = {"project_id": project_id, "exclude": ["input", "output", "metadata"]}
    found = read_all(opik, "traces", wire.Trace, value, 5000, filters=[scored], **params)
    return {trace_id: label for trace_id, label in found.items() if label is not None}


def is_defined(opik: Opik, score: str) -> bool:
    definitions = read_list(opik, "feedback-definitions", wire.Named, name=score)
    return any(one.name.casefold() == score.casefold() for one in definitions)


def define(opik: Opik, score: str) -> None:
    definition = {
        "name": score,
        "description": "Does the output meet its assertions? For opik-gate check-judge.",
        "type": "categorical",
        "details": {"categories": {"right": 1, "wrong": 0}},
    }
    try:
        opik.write("POST", "feedback-definitions", definition)
    except Refused as refusal:
        if refusal.status != httpx.codes.CONFLICT:  # it is there already
            raise
