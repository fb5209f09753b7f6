"""From one of Opik's compare rows to an item and its trials."""

import re
from contextlib import suppress
from textwrap import shorten
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from opik_gate.decision.items import (
    CallShown,
    Fingerprint,
    Item,
    Trial,
    digest,
    item_outcome,
    trial_outcome,
)
from opik_gate.opik_api import scores, wire
from opik_gate.text.chat import answer_of, as_text
from opik_gate.text.secrets import redact
from opik_gate.text.tags import parse_tags

# Anchored, because a real judge may well quote such words from the application's output.
_JUDGE_FAILURE = re.compile(
    r"\s*(LLM scoring failed|Assertion field (missing|malformed)|LLM infrastructure error"
    r"|Failed to parse model output|Model returned no output|(litellm\.)?\w*AuthenticationError"
    r"|(OpenAIException - )?Missing credentials\s*([.:]|$)|The api_key client option must be set)"
)
# What the SDK logs for a result that nobody awaited or iterated. It passes negative assertions.
_NEVER_RAN = re.compile(
    rb'"<((coroutine|generator|async_generator) object [^" ]+|[\w.]*TrackedGenerator object)'
    rb' at 0x[0-9a-fA-F]+>"'
)
# Opik swaps large images for a placeholder that holds the upload time.
_ATTACHMENT = re.compile(rb"\[(?:input|output)-attachment-[\w.-]+\]")
REPEAT_KEY = "opik_gate_repeat"  # in the metadata of a trial that `run` added
TRIAL_KEY = "opik_gate_trial"  # in that of every trial that `run` made
_TRIAL_MARK = f'"{TRIAL_KEY}"'.encode()
_REPEAT_MARK = f'"{REPEAT_KEY}"'.encode()
NOT_IN_ITS_VERSION = 0  # in place of the digest of its data
_NOT_TESTED = ("tags", wire.ON_SOURCE_TRACE)
_SHORT_INPUT_BYTES = 1000
_OUTPUT_CHARACTERS = 500
_MOST_CALLS = 20
_canonical = msgspec.json.Encoder(order="sorted").encode


class _Metadata(Struct):
    notes: wire.TrialNotes = msgspec.field(name=TRIAL_KEY)


_NO_NOTES = wire.TrialNotes()


class ItemFormat(Struct, frozen=True):
    """What a row does not say of its item."""

    version: wire.Version
    subgroup_key: str | None = None
    score_rules: scores.Rules = {}  # for a plain dataset

    def item(self, row: wire.Item, records: list[wire.Trial]) -> Item:
        # What was judged applies too: a version edited in place hides what a run was really asked.
        judged = _judged(records)
        return self._item(row, records, judged | self._declared(row, judged))

    def earlier_item(self, row: wire.Item, records: list[wire.Trial]) -> Item:
        """The row is of a later version than the trials, so only they know what was asked."""
        judged = _judged(records)
        item = self._item(row, records, judged or self._declared(row, judged))
        asked = item.test.assertions if judged else None
        return replace(item, test=Fingerprint(None, item.test.received_data, asked))

    def _declared(self, row: wire.Item, judged: frozenset[str]) -> frozenset[str]:
        if self.score_rules:
            return scores.assertions_of(self.score_rules)
        declared = wire.assertions_of(row.evaluators) + wire.assertions_of(self.version.evaluators)
        return frozenset(a.name if a.name in judged else a.text for a in declared)

    def _item(self, row: wire.Item, records: list[wire.Trial], assertions: frozenset[str]) -> Item:
        # Each trial once, in the order of their ids, which is the order they started in.
        records = [r for _, r in sorted({r.trace_id: r for r in records}.items())]
        if self.score_rules:
            for record in records:
                record.assertion_results = scores.results_of(record, self.score_rules)
        trials = _trials(records, assertions)
        frozen = [record.execution_policy for record in records if record.execution_policy]
        usual = row.execution_policy or self.version.execution_policy or wire.ExecutionPolicy()
        threshold = max(1, *[rule.pass_threshold for rule in frozen or [usual]])
        runs_per_item = max(threshold, *[rule.runs_per_item for rule in frozen or [usual]])
        tested = {key: value for key, value in row.data.items() if key not in _NOT_TESTED}
        data = _canonical(tested)
        needed = len(data) <= _SHORT_INPUT_BYTES or any(t.outcome != "passed" for t in trials)
        return Item(
            id=row.id,
            outcome=item_outcome(trials, runs_per_item, threshold, scored=bool(assertions)),
            trials=trials,
            assertions=assertions,
            runs_per_item=runs_per_item,
            input=row.data.get("input", tested) if needed else None,
            tags=tags_of(row),
            subgroup=_subgroup(row.data.get(self.subgroup_key)) if self.subgroup_key else None,
            test=Fingerprint(
                digest(_plain(data)) if row.data else NOT_IN_ITS_VERSION,
                _received(records, tested),
                digest(_canonical(assertions)),
            ),
            source_trace_id=source_trace_of(row),
            on_source_trace=row.data.get(wire.ON_SOURCE_TRACE),
            has_code_metric=any(one.type != "llm_judge" for one in row.evaluators or ()),
        )


def source_trace_of(item: wire.Item | wire.WholeItem) -> str | None:
    """Capture keeps it in the data; Opik's UI keeps it on the item."""
    return item.data.get("source_trace_id") or item.trace_id


def tags_of(item: wire.Item | wire.WholeItem) -> frozenset[str]:
    """Capture and CSV files put tags in the data; Opik's UI has a column for them."""
    return parse_tags(item.data.get("tags")) | parse_tags(item.tags)


def made_by_server(records: list[wire.Trial]) -> bool:
    for record in records:
        if b"playground" in (metadata := bytes(record.trace_metadata)):
            fields = msgspec.json.decode(metadata)
            return isinstance(fields, dict) and fields.get("created_from") == "playground"
    return False


def _judged(records: list[wire.Trial]) -> frozenset[str]:
    """What has a result, or was to have one."""
    notes = _notes(records[0])
    results = (one.value for record in records for one in record.assertion_results or ())
    return frozenset([*results, *notes.by_code, *notes.by_model])


def _notes(record: wire.Trial) -> wire.TrialNotes:
    if _TRIAL_MARK in (metadata := bytes(record.trace_metadata)):
        with suppress(msgspec.ValidationError):
            return msgspec.json.decode(metadata, type=_Metadata).notes
    return _NO_NOTES


def _trials(records: list[wire.Trial], assertions: frozenset[str]) -> tuple[Trial, ...]:
    trials, outcomes = [], set()
    for record in records:
        trial = _trial(record, assertions)
        if trial.output is not None and trial.outcome not in outcomes:
            outcomes.add(trial.outcome)
            trial = _with_text(trial, msgspec.json.decode(record.output))
        trials.append(trial)
    return tuple(trials)


def _with_text(trial: Trial, output: Any) -> Trial:
    """`run` logs the tool calls beside the input that the judge was shown."""
    context = output.get("input") if isinstance(output, dict) else None
    calls = context.get("tool_calls") if isinstance(context, dict) else None
    shown = (
        CallShown(str(call.get("name")), _start_of(call.get("arguments")), _outcome(call))
        for call in (calls[:_MOST_CALLS] if isinstance(calls, list) else ())
        if isinstance(call, dict)
    )
    return replace(trial, output_text=_start_of(answer_of(output)), tool_calls=tuple(shown))


def _outcome(call: dict[str, Any]) -> str:
    if isinstance(error := call.get("error"), dict):
        return _start_of(f"{error.get('type')}: {error.get('message')}")
    return _start_of(call.get("result"))


def _start_of(value: Any) -> str:
    text = as_text(value)
    return text if len(text) <= _OUTPUT_CHARACTERS else text[: _OUTPUT_CHARACTERS - 1] + "…"


def _trial(record: wire.Trial, assertions: frozenset[str]) -> Trial:
    latency, cost = record.duration or None, record.total_estimated_cost or None
    repeat = _REPEAT_MARK in bytes(record.trace_metadata)
    output = None if record.output == wire.NULL else bytes(record.output)
    if output and _never_ran(output, record):
        why = "The application never ran: its result was not awaited or iterated."
        return Trial(record.trace_id, "crashed", "", why, None, latency, cost, True, repeat)
    passed: set[str] = set()
    failed: list[str] = []
    notes = _notes(record)
    shown, gave_up = None, notes.undecided
    for result in record.assertion_results or ():
        if result.passed:
            passed.add(result.value)
        elif _JUDGE_FAILURE.match(result.reason or ""):
            gave_up = shorten(redact(result.reason or ""), 300)
            continue
        else:
            failed.append(result.value)
        if shown is None or (result.passed, result.value) < (shown.passed, shown.value):
            shown = result
    # A trace that is missing or still open reads as duration 0 or none.
    traced = bool(output or latency) or record.input != wire.NULL
    return Trial(
        record.trace_id,
        trial_outcome(assertions, passed, bool(failed), traced and output is None),
        shown.value if shown else "",
        (shown.reason or "") if shown and (failed or not notes.undecided) else gave_up,
        _output_digest(output) if output else None,
        latency,
        cost,
        traced,
        repeat,
        tuple(failed),
        checks=tuple(notes.by_code),
        replayed=tuple(notes.replayed),
    )


def _never_ran(output: bytes, record: wire.Trial) -> bool:
    if b" at 0x" not in output:
        return False
    # The output usually repeats the input, which may well be a question about such a text.
    return any(found[0] not in bytes(record.input) for found in _NEVER_RAN.finditer(output))


def _received(records: list[wire.Trial], data: dict[str, Any]) -> int | None:
    """An SDK run's trace input is the item data as it was then, whatever the version says now."""
    for record in records:
        # The SDK and the server each take an image out in a way of their own.
        if record.input != wire.NULL and not _ATTACHMENT.search(record.input):
            given = msgspec.json.decode(record.input)
            if isinstance(given, dict) and "id" in given:
                given = wire.with_clean_keys(given)
                # The application may add keys of its own to the trace's input.
                given = {key: given.get(key) for key in data} if data else given
                return digest(_plain(_canonical(given)))
    return None


def _plain(text: bytes) -> bytes:
    return _ATTACHMENT.sub(b"", text) if b"-attachment-" in text else text


def _output_digest(output: bytes) -> int:
    """An image in the answer cannot be compared, so it makes the output unlike any other."""
    in_answer = b"-attachment-" in output and _canonical(answer_of(msgspec.json.decode(output)))
    return hash(output if in_answer and _ATTACHMENT.search(in_answer) else _plain(output))


def _subgroup(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else _canonical(value).decode()
