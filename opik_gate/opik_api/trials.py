"""From one of Opik's compare rows to an item and its trials."""

import re
from typing import Any

import msgspec

from opik_gate.decision.runs import Item, Trial, item_outcome, trial_outcome
from opik_gate.opik_api import wire
from opik_gate.tags import parse_tags

# Anchored, because a real judge may well quote such words from the application's output.
_JUDGE_FAILURE = re.compile(
    r"\s*(LLM scoring failed|Assertion field (missing|malformed)|LLM infrastructure error"
    r"|Failed to parse model output|Model returned no output|(litellm\.)?\w*AuthenticationError"
    r"|(OpenAIException - )?Missing credentials\s*([.:]|$)|The api_key client option must be set)"
)
# Opik swaps large images for a placeholder that holds the upload time.
_ATTACHMENT = re.compile(rb"\[input-attachment-[\w.-]+\]")
_SHORT_INPUT_BYTES = 1000
_canonical = msgspec.json.Encoder(order="sorted").encode


def to_item(row: wire.Item, version: wire.Version, subgroup_key: str | None) -> Item:
    # Each trial once, in an order that does not depend on Opik's.
    records = [r for _, r in sorted({r.trace_id: r for r in row.experiment_items}.items())]
    judged = {result.value for record in records for result in record.assertion_results or ()}
    declared = wire.assertions_of(row.evaluators) + wire.assertions_of(version.evaluators)
    # What was judged applies too: a version edited in place hides what a run was really asked.
    assertions = frozenset(
        judged.union(a.name if a.name in judged else a.description or a.name for a in declared)
    )
    trials = tuple([_trial(record, assertions) for record in records])
    frozen = [record.execution_policy for record in records if record.execution_policy]
    rules = frozen or [row.execution_policy or version.execution_policy or wire.ExecutionPolicy()]
    threshold = max(1, *[rule.pass_threshold for rule in rules])
    data = _canonical(row.data)
    needed = len(data) <= _SHORT_INPUT_BYTES or any(t.outcome != "passed" for t in trials)
    return Item(
        id=row.id,
        outcome=item_outcome(trials, threshold, scored=bool(assertions)),
        trials=trials,
        assertions=assertions,
        runs_per_item=max(threshold, *[rule.runs_per_item for rule in rules]),
        pass_threshold=threshold,
        input=row.data.get("input", row.data) if needed else None,
        tags=parse_tags(row.data.get("tags")) | parse_tags(row.tags),
        subgroup=_subgroup(row.data.get(subgroup_key)) if subgroup_key else None,
        stored_data=_digest(data) if row.data else None,
        received_data=_received(records, row.data),
    )


def made_by_server(row: wire.Item) -> bool:
    for record in row.experiment_items:
        if b"playground" in (metadata := bytes(record.trace_metadata)):
            fields = msgspec.json.decode(metadata)
            return isinstance(fields, dict) and fields.get("created_from") == "playground"
    return False


def _trial(record: wire.Trial, assertions: frozenset[str]) -> Trial:
    passed: set[str] = set()
    shown = None
    for result in record.assertion_results or ():
        if result.passed:
            passed.add(result.value)
        elif _JUDGE_FAILURE.match(result.reason or ""):
            continue
        if shown is None or (result.passed, result.value) < (shown.passed, shown.value):
            shown = result
    has_output = record.output != wire.NULL
    # A trace that is missing or still open reads as duration 0 or none.
    no_output = not has_output and (bool(record.duration) or record.input != wire.NULL)
    scores = record.feedback_scores
    return Trial(
        record.trace_id,
        trial_outcome(assertions, passed, shown is not None and not shown.passed, no_output),
        shown.value if shown else "",
        (shown.reason or "") if shown else "",
        hash(bytes(record.output)) if has_output else None,
        record.duration or None,
        record.total_estimated_cost or None,
        tuple((score.name, score.value) for score in scores) if scores else (),
    )


def _received(records: list[wire.Trial], data: dict[str, Any]) -> int | None:
    """An SDK run's trace input is the item data as it was then, whatever the version says now."""
    for record in records:
        if record.input != wire.NULL:
            given = msgspec.json.decode(record.input)
            if isinstance(given, dict) and "id" in given:
                # The application may add keys of its own to the trace's input.
                return _digest(_canonical({key: given.get(key) for key in data} if data else given))
    return None


def _digest(json: bytes) -> int:
    return hash(_ATTACHMENT.sub(b"", json))


def _subgroup(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else _canonical(value).decode()
