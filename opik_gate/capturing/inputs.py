"""What the application was really given: the input, and the conversation before it."""

import mimetypes
import re
from base64 import b64decode
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from opik_gate.capturing.case import Case
from opik_gate.capturing.prompts import Prompt, logged_output, prompt_of
from opik_gate.capturing.request import CaptureRequest, quoted_prompt
from opik_gate.errors import Blocked
from opik_gate.judging.answer import Answer, ToolCall, Turn, recorded_calls
from opik_gate.judging.told import messages_in, told_in
from opik_gate.judging.tool_calls import tool_calls_in
from opik_gate.opik_api import wire
from opik_gate.opik_api.client import Opik
from opik_gate.opik_api.concurrency import in_parallel
from opik_gate.opik_api.traces import TRIAL_NAME, first_turns, get_trace, spans_of
from opik_gate.text.chat import RESUME_KEY, answer_of, names_a_thread, texts_in, without_reply
from opik_gate.text.wording import counted

MOST_TURNS = 100
_ATTACHMENT = re.compile(r"\[input-attachment-[\w-]+\.\w+\]")
# Where providers take bare base64. Anywhere else it stood in a data URL.
_BARE_BASE64 = re.compile(r"data|bytes|.*(base64|b64).*", re.IGNORECASE)
_PRINTED = re.compile(r"b['\"]|\{'\w+': [^{}]*\}\{'|<[\w.]+ object at 0x")
_PRINTED_OBJECT = re.compile(r"<[\w.<>]+ object at 0x\w+>")
_GIVE_IT = "Give the input with --input."


def with_its_turn(opik: Opik, case: Case, turn: int) -> Case:
    """A case that was asked for by its thread gets that thread's last trace, or the `turn`th."""
    assert case.thread
    turns, total = first_turns(opik, case.thread.project_id, case.thread.id, MOST_TURNS)
    if not 1 <= (number := turn or total) <= total:
        raise Blocked(f"The thread has {counted(total, 'turn')}.", "Give --turn one of them.")
    if number > len(turns):
        raise _too_long()
    note = f"Took turn {number} of {total} of the thread."
    return replace(case, trace=turns[number - 1], turns=turns).noting(note)


def with_input(opik: Opik, request: CaptureRequest, case: Case, parts: list[str]) -> Case:
    trace, stored = case.trace, case.existing.data if case.existing else None
    prompt = None
    if request.input.strip():
        given = Raw(msgspec.json.encode(given_input(request.input)))
    elif stored and ("input" in stored or not trace):
        given = Raw(msgspec.json.encode(stored.get("input", stored)))
    elif trace:
        prompt = prompt_of(trace, case.spans)
        given = _recorded_input(opik, trace, prompt)
    else:
        quoted = quoted_prompt(case.description)
        return replace(case, input=Raw(msgspec.json.encode(quoted)) if quoted else None)
    value = msgspec.json.decode(given)
    history = wire.WholeItem("", stored or _data_of_trial(trace)).history
    settled = case.existing and (case.existing.assertions or "history" in case.existing.data)
    if trace and trace.name != TRIAL_NAME and not settled:
        turns = prompt.history if prompt else []
        turns = turns or (_earlier_turns(opik, case, value, parts) if trace.thread_id else [])
        # An empty history still tells `run` to stay out of the conversation that the input names.
        history = msgspec.to_builtins(turns) if turns or names_a_thread(value) else None
    if isinstance(value, dict) and RESUME_KEY in value and not history:
        raise Blocked(
            "The input only resumes a graph, and Opik has no earlier turn of its thread.",
            "Capture the trace that was interrupted. Or give the input with --input.",
        )
    return replace(case, input=given, history=history, messages=prompt.messages if prompt else [])


def given_input(text: str) -> Any:
    """JSON for an application that takes messages or several values; otherwise the text itself."""
    with suppress(ValueError):
        return msgspec.json.decode(text, type=dict[str, Any] | list[Any])
    return text


def tested_item_id(trace: wire.Trace | None) -> str | None:
    """A trial's trace is of an item that a suite may well hold."""
    return _data_of_trial(trace).get("id")


def output_of(trace: wire.Trace | None) -> Any:
    """None if there is nothing to judge."""
    output = msgspec.json.decode(trace.output) if trace else None
    return None if output in ({}, {"output": None}) or _truncated(output) else output


def tool_calls_of(case: Case) -> list[ToolCall]:
    output = logged_output(case.trace, case.spans) if case.trace else None
    return tool_calls_in(case.spans, case.messages + messages_in(output))


def answer_in(case: Case, parts: list[str]) -> Answer | None:
    """None if its trace holds nothing to judge."""
    if case.trace is None or _truncated(output := logged_output(case.trace, case.spans)):
        return None
    told, calls = (
        told_in(output, case.input and msgspec.json.decode(case.input), parts, logged=True),
        tool_calls_of(case),
    )
    if _garbled(told) or (told == "" and (case.trace.error_info or not calls)):
        return None
    turns = [Turn(t["input"], t.get("output"), recorded_calls(t)) for t in case.history or ()]
    return Answer(told, calls, turns, traced=True)  # production's own tracing is what is known


def _garbled(told: Any) -> bool:
    """Opik logs bytes as base64, and a stream's chunks or an object as Python would print them."""
    if not isinstance(told, str):
        return False
    with suppress(ValueError):
        if (
            len(told) >= 8
            and b64decode(told, validate=True).decode().replace("\n", "").isprintable()
        ):
            return True
    return bool(_PRINTED.match(told))


def _data_of_trial(trace: wire.Trace | None) -> dict[str, Any]:
    data = msgspec.json.decode(trace.input) if trace and trace.name == TRIAL_NAME else None
    return data if isinstance(data, dict) else {}


def _recorded_input(opik: Opik, trace: wire.Trace, prompt: Prompt | None) -> Raw:
    logged = msgspec.json.decode(trace.input)
    value = prompt.input if prompt else logged
    if _truncated(value):
        raise Blocked(f"The input of trace {trace.id} was too large for Opik to keep.", _GIVE_IT)
    if (
        not prompt
        and _has_attachment(value)
        and (restored := get_trace(opik, trace.id, with_attachments=True))
    ):
        value = _as_data_urls(value, msgspec.json.decode(restored.input))
    if _has_attachment(value):
        raise Blocked(f"Opik no longer has an attachment of trace {trace.id}.", _GIVE_IT)
    if data := _data_of_trial(trace):
        value = value.get("input", {key: value[key] for key in data if key != "id"})
    if all(not text.strip() or _PRINTED_OBJECT.fullmatch(text) for text in texts_in(value)):
        raise Blocked(f"The trace {trace.id} recorded no input that can be replayed.", _GIVE_IT)
    value = without_reply(value, output_of(trace))
    return trace.input if value == logged else Raw(msgspec.json.encode(value))


def _earlier_turns(opik: Opik, case: Case, given: Any, parts: list[str]) -> list[Turn]:
    trace = case.trace
    assert trace and trace.thread_id
    turns = case.turns or first_turns(opik, trace.project_id, trace.thread_id, MOST_TURNS)[0]
    if trace.id not in (ids := [turn.id for turn in turns]):
        raise _too_long()
    # A thread can hold other work too, such as giving the chat a title.
    earlier = [turn for turn in turns[: ids.index(trace.id)] if turn.name == trace.name]
    # A turn that crashed would crash the replay too, and most likely left nothing in the thread.
    earlier = [turn for turn in earlier if not turn.error_info]
    if not earlier or _holds_the_conversation(given, answer_of(output_of(earlier[-1]))):
        return []
    try:
        return in_parallel(lambda turn: _as_turn(opik, turn, parts), earlier)
    except Blocked as error:
        raise type(error)(
            f"An earlier turn cannot be replayed. {error.reason}",
            "Describe the failure in words, and give the whole conversation with --input.",
        ) from None


def _as_turn(opik: Opik, trace: wire.Trace, parts: list[str]) -> Turn:
    spans = [] if trace.is_one_step else spans_of(opik, trace)
    prompt, output = prompt_of(trace, spans), logged_output(trace, spans)
    given = msgspec.json.decode(_recorded_input(opik, trace, prompt))
    calls = tool_calls_in(spans, (prompt.messages if prompt else []) + messages_in(output))
    with suppress(Blocked):  # the turn under test will say what is ambiguous
        output = told_in(output, given, parts, logged=True)
    return Turn(given, output, calls)


def _holds_the_conversation(given: Any, last_answer: Any) -> bool:
    """As when an application is sent all the messages each time."""
    texts = list(texts_in(given))
    return len(texts) > 2 and isinstance(last_answer, str) and last_answer in texts


def _as_data_urls(stripped: Any, restored: Any, key: str = "") -> Any:
    """Opik gives back what the Python SDK took out without its `data:` prefix."""
    if isinstance(stripped, dict):
        return {k: _as_data_urls(value, restored[k], k) for k, value in stripped.items()}
    if isinstance(stripped, list):
        return [_as_data_urls(*pair, key) for pair in zip(stripped, restored, strict=True)]
    whole = isinstance(stripped, str) and _ATTACHMENT.fullmatch(stripped)
    if whole and "-sdk." in stripped and restored != stripped and not _BARE_BASE64.fullmatch(key):
        kind = mimetypes.guess_type(stripped.strip("[]"))[0] or "application/octet-stream"
        return restored if restored.startswith("data:") else f"data:{kind};base64,{restored}"
    return restored


def _has_attachment(value: Any) -> bool:
    return any(_ATTACHMENT.search(text) for text in texts_in(value))


def _truncated(value: Any) -> bool:
    return isinstance(value, dict) and value.get("opik_truncated") is True


def _too_long() -> Blocked:
    return Blocked(
        f"That turn lies beyond the limit of {MOST_TURNS} turns of a thread.",
        "Capture an earlier one, or describe the failure and give its input with --input.",
    )
