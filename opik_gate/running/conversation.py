"""One trial's turns: each is a call of the application, and what that said and did."""

import re
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import uuid4

import msgspec

from opik_gate.errors import Blocked
from opik_gate.judging.answer import Answer, ToolCall, Turn, tool_key
from opik_gate.judging.told import messages_in, told_in
from opik_gate.judging.tool_calls import shows_steps, tool_calls_in, tool_of
from opik_gate.opik_api import wire
from opik_gate.running.call import Call
from opik_gate.running.returned import whole
from opik_gate.running.tools.replay import Intercepted, Stopped, TrialsTools
from opik_gate.running.tracing import Recording
from opik_gate.text.secrets import redact, redact_within
from opik_gate.users_code import Worker

# How frameworks answer a call that never reached the function.
_TURNED_AWAY = re.compile(
    r"ValidationError|\d validation errors?\b|invalid JSON input|mandatory input param"
    r"|tool call (is|was) rejected|rejected the tool call|Error invoking tool"
    r"|arguments validation failed",
    re.IGNORECASE,
)


class Conversation:
    def __init__(self, worker: Worker, recording: Recording, tools: TrialsTools) -> None:
        self._worker, self._recording, self._tools = worker, recording, tools
        self._thread_id = str(uuid4())  # no trial may see another's conversation
        self._traced = False
        self.replayed: set[str] = set()  # the tools that were called and did not run

    def play(self, calls: list[Call], parts: list[str]) -> Answer:
        """It raises what the application raised, or Blocked if the run must stop."""
        turns = []
        for number, call in enumerate(calls):
            self._tools.begin_turn([one.recorded for one in calls[number:] + calls[:number]])
            turns.append(self._turn(call, parts))
        *history, last = turns
        if last.output == "" and not last.tool_calls:  # it would pass every negative assertion
            raise ValueError("The application gave no answer, and called no tool.")
        watched = sorted(self._tools.box.intercepted)
        # An intercepted call may know its trial although its span does not.
        unwatched = {name for name in self._recording.stray_tools if tool_key(name) not in watched}
        strays = sorted(unwatched | self._tools.strays)
        return Answer(last.output, last.tool_calls, history, self._traced, watched, strays)

    def _turn(self, call: Call, parts: list[str]) -> Turn:
        returned, crash = None, None
        try:
            returned = self._worker.call(partial(self._whole, call))
        except Exception as error:
            crash = error
        spans, messages = self._spans(), messages_in(returned, call.given)
        tool_calls = tool_calls_in(spans, messages)
        with suppress(Stopped):
            for one in tool_calls:
                self._tools.box.notice(one.name)
                self._check_it_was_intercepted(one, spans)
        if fault := self._tools.box.fault or crash:
            raise fault
        self._traced = self._traced or shows_steps(spans) or len(messages) > 1
        return Turn(call.given, told_in(returned, call.given, parts), tool_calls)

    def _whole(self, call: Call) -> Any:
        return whole(call.start(self._thread_id), self._worker)

    def _spans(self) -> list[wire.WholeSpan]:
        """With one added for each intercepted call that nothing traced."""
        spans = msgspec.convert(self._recording.new_spans(), list[wire.WholeSpan])
        intercepted = list(self._tools.calls)
        self.replayed |= {call.name for call in intercepted if call.replayed}
        seen = tool_calls_in([span for span in spans if tool_of(span)], [])
        for call in intercepted:
            if (same := next((one for one in seen if call.repeats(one)), None)) is None:
                same = next(
                    (one for one in seen if tool_key(one.name) == tool_key(call.name)), None
                )
            if same is None:
                self._recording.add_step(_as_span(call))
            else:
                seen.remove(same)
        return spans + msgspec.convert(self._recording.new_spans(), list[wire.WholeSpan])

    def _check_it_was_intercepted(self, call: ToolCall, spans: list[wire.WholeSpan]) -> None:
        """The function that was found may only have the tool's name."""
        key, box = tool_key(call.name), self._tools.box
        if not (rule := box.rules.by_key.get(key)) or rule.mode == "live":
            return
        answered = call.result is not None or any(tool_of(span) == call.name for span in spans)
        turned_away = _TURNED_AWAY.search(str(call.error or call.result)[:300])
        if (
            answered
            and not turned_away
            and key not in {tool_key(c.name) for c in self._tools.calls}
        ):
            reason = f"The tool {rule.name} was called, but not through the intercepted function."
            step = "Name its function on its entry in the policy, as `function: MODULE:NAME`."
            box.stop(Blocked(f"{reason} It may have run, so the run was stopped.", step))


def _as_span(call: Intercepted) -> dict[str, Any]:
    error = call.error and {
        "exception_type": call.error.type,
        "message": redact(call.error.message),
        "traceback": "-",
    }
    return {
        "name": call.name,
        "type": "tool",
        "start_time": call.start,
        "end_time": call.end,
        "input": redact_within(call.arguments),  # the user never chose to trace these
        "output": None if error else {"output": redact_within(call.result)},
        "error_info": error,
    }
