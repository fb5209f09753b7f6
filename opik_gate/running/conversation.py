"""One trial's turns: each is a call of the application, and what that said and did."""

from functools import partial
from typing import Any
from uuid import uuid4

import msgspec

from opik_gate.errors import Blocked
from opik_gate.judging.answer import Answer, Turn, tool_key
from opik_gate.judging.told import messages_in, told_in
from opik_gate.judging.tool_calls import shows_steps, tool_calls_in, tool_of
from opik_gate.opik_api import wire
from opik_gate.running.call import Call
from opik_gate.running.returned import whole
from opik_gate.running.tools.replay import Intercepted, Stopped, TrialsTools
from opik_gate.running.tracing import Recording
from opik_gate.users_code import Worker


class Conversation:
    def __init__(self, worker: Worker, recording: Recording, tools: TrialsTools) -> None:
        self._worker, self._recording, self._tools = worker, recording, tools
        self._thread_id = str(uuid4())  # no trial may see another's conversation
        self._traced = False
        self.replayed: set[str] = set()  # the tools that were called and did not run

    def hold(self, calls: list[Call], parts: list[str]) -> Answer:
        """It raises what the application raised, or Blocked if the run must stop."""
        turns = []
        for number, call in enumerate(calls):
            self._tools.begin_turn([one.recorded for one in calls[number:] + calls[:number]])
            turns.append(self._turn(call, parts))
        *history, last = turns
        if last.output == "" and not last.tool_calls:  # it would pass every negative assertion
            raise ValueError("The application gave no answer, and called no tool.")
        strays = sorted(self._recording.stray_tools | self._tools.strays)
        watched = sorted(self._tools.box.intercepted)
        return Answer(last.output, last.tool_calls, history, self._traced, watched, strays)

    def _turn(self, call: Call, parts: list[str]) -> Turn:
        returned, crash = None, None
        try:
            returned = self._worker.call(partial(self._whole, call))
        except Exception as error:
            crash = error
        spans, messages = self._spans(), messages_in(returned)
        tool_calls = tool_calls_in(spans, messages)
        try:
            for one in tool_calls:
                self._tools.box.notice(one.name)
        except Stopped:
            pass
        if fault := self._tools.box.fault or crash:
            raise fault
        self._traced = self._traced or shows_steps(spans) or len(messages) > 1
        return Turn(call.given, told_in(returned, call.given, parts), tool_calls)

    def _whole(self, call: Call) -> Any:
        return whole(call.start(self._thread_id), self._worker)

    def _spans(self) -> list[wire.WholeSpan]:
        """With one added for each intercepted call that nothing traced."""
        spans = msgspec.convert(self._recording.new_spans(), list[wire.WholeSpan])
        traced = {tool_key(name): span for span in spans if (name := tool_of(span))}
        intercepted = list(self._tools.calls)
        self.replayed |= {call.name for call in intercepted if call.replayed}
        for key in traced.keys() - {tool_key(call.name) for call in intercepted}:
            self._check_it_may_run(key, traced[key])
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

    def _check_it_may_run(self, key: str, span: wire.WholeSpan) -> None:
        box = self._tools.box
        if (rule := box.rules.by_key.get(key)) and rule.mode != "live" and not span.error_info:
            box.fault = box.fault or Blocked(
                f"The tool {rule.name} was traced, but not through the function that was "
                "intercepted. It may have run, so the run was stopped.",
                "Name its function on its entry in the policy, as `function: MODULE:NAME`.",
            )


def _as_span(call: Intercepted) -> dict[str, Any]:
    error = call.error and {
        "exception_type": call.error.type,
        "message": call.error.message,
        "traceback": "-",
    }
    return {
        "name": call.name,
        "type": "tool",
        "start_time": call.start,
        "end_time": call.end,
        "input": call.arguments,
        "output": None if error else {"output": call.result},
        "error_info": error,
    }
