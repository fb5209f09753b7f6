"""A framework's trace, cut down to its shape and without the framework's own words."""

import json
import re

from opik_gate.sandbox.store import iso, new_id
from tests.helpers import ROOT
from tests.seed import production_trace

TRACES = ROOT / "tests/frameworks/traces"
_OURS = re.compile(r"(?s)[\w .:/-]{0,30}|\{.{0,80}\}|Prediction\(.*|REFUND<.{0,50}|How long.{0,20}")
_BULK = re.compile(
    r".*(usage|schema|config|capabilit|instructions|parameters|tools$|_metadata|logprobs).*"
)


def save_recording(name, store, trace_id):
    spans = sorted(store.spans[trace_id].values(), key=lambda span: span["start_time"])
    kept = [
        {"root": "parent_span_id" not in span}
        | _fields(span, "name", "type", "input", "output")
        | {"metadata": {"created_from": span.get("metadata", {}).get("created_from")}}
        for span in spans
        if "parent_span_id" not in span
        or span["type"] != "general"
        or "execute_tool" in span["name"]
    ]
    trace = _fields(store.traces[trace_id], "name", "input", "output", "metadata")
    TRACES.mkdir(exist_ok=True)
    (TRACES / f"{name}.json").write_text(
        "[\n" + ",\n".join(map(json.dumps, [trace, *kept])) + "\n]\n"
    )


def replay(name, sandbox):
    """Returns the trace's id."""
    trace, *spans = json.loads((TRACES / f"{name}.json").read_text())
    id_ = production_trace(sandbox, trace.pop("input", None), trace.pop("output", None), **trace)
    [(root, common)], sandbox.store.spans[id_] = sandbox.store.spans[id_].items(), {}
    for span in spans:
        own = {"id": new_id(), "start_time": iso()} | (
            {} if span.pop("root") else {"parent_span_id": root}
        )
        sandbox.store.spans[id_][own["id"]] = common | span | own
    return id_


def _fields(record, *names):
    return {name: _shape(record[name]) for name in names if name in record}


def _shape(value):
    if isinstance(value, dict):
        return {
            key: "…" if _BULK.fullmatch(key) else _shape(part)
            for key, part in value.items()
            if part is not None
        }
    if isinstance(value, list):
        return [_shape(part) for part in value]
    return "…" if isinstance(value, str) and not _OURS.fullmatch(value) else value
