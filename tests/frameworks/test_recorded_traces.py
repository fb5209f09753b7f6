"""Traces that `make test-frameworks` recorded from the real packages, replayed without them."""

import json

import pytest

import opik_gate
from tests.frameworks.recording import TRACES, replay
from tests.helpers import assert_blocked, capture, write_policy
from tests.seed import production_trace

QUESTION = "How long do refunds take?"


def refund(order, amount):
    raise AssertionError("it must never run")


@pytest.mark.parametrize("name", sorted(path.stem for path in TRACES.glob("*.json")))
def test_the_item_holds_what_the_user_said_and_what_the_agent_did(sandbox, name):
    trace, has_tools = replay(name, sandbox), name != "llamaindex"
    assert_blocked(
        capture(trace, "--assert", 'The reply is exactly: "Refunds take 24 hours."'), "passes"
    )
    result = capture(trace, "--assert", 'The reply contains "7 days"')
    item, recorded = result["item"], {"refunded": True, "policy": "7 days"}
    assert (result["proof"], "SAY<" in json.dumps(item)) == ("fails_on_trace", False)
    call = {"name": "refund", "arguments": {"order": "18", "amount": 1250}, "result": recorded}
    if name == "crewai" or name == "llamaindex_agent":  # the model was sent it as Python prints it
        call["result"] = str(recorded)
    assert item["tool_calls"] == [call] * has_tools

    write_policy(tools={"refund": {"returns": None}})
    heard = []
    run = opik_gate.run(app=lambda question: heard.append(question) or str(refund("18", 1250)))
    assert (set(heard), run.candidate.pass_rate) == ({QUESTION}, has_tools)


def prompt_trace(sandbox, *messages):
    given = {"input": [{"role": "system", "content": "Be brief."}, *messages]}
    return production_trace(sandbox, given, "No.", metadata={"created_from": "openai-agents"})


def test_a_prompts_earlier_turns_become_history(sandbox):
    asked = {"type": "function_call", "call_id": "c", "name": "find", "arguments": "{}"}
    found = {"type": "function_call_output", "call_id": "c", "output": "order 18"}
    first, reply = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}
    trace = prompt_trace(sandbox, first, asked, found, reply, {"role": "user", "content": "Cancel"})
    item = capture(trace, "--expected-output", "Yes.")["item"]
    calls = [{"name": "find", "arguments": {}, "result": "order 18"}]
    assert (item["input"], item["tool_calls"]) == ("Cancel", [])
    assert item["history"] == [{"input": "Hi", "output": "Hello", "tool_calls": calls}]


def test_what_cannot_be_replayed_blocks_at_capture(sandbox):
    image = {"role": "user", "content": [{"type": "input_image", "image_url": "x"}]}
    for trace in (
        prompt_trace(sandbox),
        prompt_trace(sandbox, image),
        production_trace(sandbox, {"gen_ai.usage.input_tokens": 200}, "No."),
        production_trace(sandbox, {"request": "<fastapi.CaptureRequest object at 0x7f00>"}, "No."),
    ):
        assert_blocked(capture(trace, "--expected-output", "Yes."), trace, "--input")
