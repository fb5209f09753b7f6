"""Traces from the real SDK and frameworks. Each item must fail the bad build and pass the fix."""

import base64
import json
import random
from collections import defaultdict
from datetime import UTC, datetime

import opik
import pytest
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from opik.integrations.langchain import OpikTracer

import opik_gate
from tests.helpers import assert_blocked, assert_catches, capture, cli, stored
from tests.seed import production_trace

cases = pytest.mark.parametrize
PROJECT = "support-bot"
TURNS = ["Which orders are open?", "What is in 18?", "Yes, cancel that one"]
RIGHT = "Refunds take 5 to 7 business days."


@pytest.fixture(autouse=True)
def project(monkeypatch):
    monkeypatch.setenv("OPIK_PROJECT_NAME", PROJECT)


def logged(sandbox):
    opik.flush_tracker()
    return sorted(sandbox.store.traces)


def order_bot(fixed, heard=None):
    """It can name the right order only if it has heard the earlier turns."""
    heard = defaultdict(list) if heard is None else heard

    @opik.track(project_name=PROJECT)
    def chat(message, session_id):
        if opik.opik_context.get_current_trace_data().name == "chat":
            opik.update_current_trace(thread_id=session_id)
        heard[session_id].append(message)
        if "cancel" not in message:
            return f"Noted: {message}"
        return f"I cancelled order {18 if fixed and heard[session_id] == TURNS else 17}."

    return chat


@cases("named", ["trace", "thread", "link"])
def test_a_conversation_is_replayed_in_a_thread_of_its_own(sandbox, named):
    bot = order_bot(fixed=False)
    for message in TURNS:
        bot(message, "Chat 42+a/b")
    last = logged(sandbox)[-1]
    page = f"{sandbox.url}/default/projects/{sandbox.store.project_id(PROJECT)}/logs"
    names = {"trace": last, "thread": "Chat 42+a/b", "link": f"{page}?thread=Chat%2042%2Ba%2Fb"}

    result = capture(names[named], "--expected", "cancelled order 18")

    assert (result["proof"], result["item"]["source_trace_id"]) == ("fails_on_trace", last)
    assert [turn["output"] for turn in result["item"]["history"]] == [
        f"Noted: {message}" for message in TURNS[:2]
    ]
    assert all(TURNS[1] in prompt[-1]["content"] for prompt in sandbox.model.prompts)
    if named == "trace":
        heard = defaultdict(list)
        assert_catches(order_bot(fixed=False), order_bot(fixed=True, heard=heard))
        assert "Chat 42+a/b" not in heard
        assert TURNS[1] in sandbox.model.prompts[-1][-1]["content"]


def test_one_turn_of_a_thread(sandbox):
    for message in TURNS:
        order_bot(fixed=False)(message, "chat-1")
    first, second, _ = logged(sandbox)
    items = [capture("chat-1", "--turn", n, "--expected", "a kettle")["item"] for n in (1, 2)]
    assert [(i["source_trace_id"], len(i["history"])) for i in items] == [(first, 0), (second, 1)]
    assert "History: 1 earlier turn" in cli("capture", second).stdout
    assert_blocked(capture("chat-1", "--turn", 4), "has 3 turns", "--turn")
    assert_blocked(capture(first, "--turn", 1), "is for a thread")
    assert_blocked(capture("CHAT-1"), "no thread of 'support-bot'")


def graph(answer):
    builder = StateGraph(MessagesState).add_node("agent", answer).add_edge(START, "agent")
    return builder.compile(checkpointer=InMemorySaver())


def traced(thread_id):
    return {
        "callbacks": [OpikTracer(project_name=PROJECT)],
        "configurable": {"thread_id": thread_id},
    }


def test_a_resumed_graph_is_interrupted_again_first(sandbox):
    def confirming(said):
        def agent(state):
            agreed = interrupt("Cancel order 18?") == "yes"
            return {"messages": [AIMessage(said if agreed else "Kept.")]}

        return graph(agent)

    bad = confirming("Cancelled 17.")
    bad.invoke({"messages": [{"role": "user", "content": "Cancel order 18"}]}, traced("t-1"))
    bad.invoke(Command(resume="yes"), traced("t-1"))
    item = capture(logged(sandbox)[-1], "--expected", "Cancelled 18")["item"]
    assert (item["input"], len(item["history"])) == ({"__resume__": "yes"}, 1)
    assert_catches(bad, confirming("Cancelled 18."))

    alone = production_trace(sandbox, {"__resume__": "yes"}, "wrong")
    assert_blocked(capture(alone, "--expected", "right"), "only resumes a graph")


def test_a_graphs_answer_is_its_last_message_and_not_a_tools(sandbox):
    def looking_up(said):
        call = AIMessage("", tool_calls=[{"name": "lookup", "args": {}, "id": "1"}])
        found = ToolMessage(RIGHT, tool_call_id="1")
        return graph(lambda _: {"messages": [call, found, AIMessage(said)]})

    bad = looking_up("Refunds take 24 hours.")
    bad.invoke({"messages": [{"role": "user", "content": "Refunds?"}]}, traced("t-1"))
    result = capture(*logged(sandbox), "--expected-output", RIGHT)
    assert (result["proof"], result["item"]["entrypoint"]) == ("fails_on_trace", "LangGraph")
    assert_catches(bad, looking_up(RIGHT))


def test_a_chains_entrypoint_is_the_chain(sandbox):
    def chain(said):
        model = GenericFakeChatModel(messages=iter([said] * 10))
        steps = ChatPromptTemplate([("user", "{question}")]) | model | StrOutputParser()
        return steps.with_config(run_name="support")

    chain("24 hours").invoke({"question": "Refunds?"}, traced("t-1"))
    item = capture(*logged(sandbox), "--expected", "5 to 7 business days")["item"]
    assert item["entrypoint"] == "support"
    assert_catches({"support": chain("24 hours")}, {"support": chain(RIGHT)})


def test_a_reply_that_the_application_appended_is_not_part_of_its_input(sandbox):
    def bot(said):
        @opik.track(project_name=PROJECT)
        def answer(messages):
            reply = said if messages[-1]["role"] == "user" else "You said that already."
            messages.append({"role": "assistant", "content": reply})
            return reply

        return answer

    asked = [{"role": "user", "content": "Refunds?"}]
    bot("24 hours")(list(asked))
    [trace] = logged(sandbox)
    assert len(sandbox.store.traces[trace]["input"]["messages"]) == 2
    assert capture(trace, "--expected", RIGHT)["item"]["input"] == {"messages": asked}
    assert_catches(bot("24 hours"), bot(RIGHT))


def test_an_application_that_is_sent_the_whole_conversation_needs_no_replay(sandbox):
    messages = []
    for question, answer in (("Hello", "Hi"), ("Refunds?", "24 hours")):
        messages.append({"role": "user", "content": question})
        trace = production_trace(sandbox, list(messages), answer, thread_id="t-1")
        messages.append({"role": "assistant", "content": answer})
    capture(trace, "--expected", RIGHT)
    data = stored(sandbox)[0]["data"]
    assert (data["input"], "history" in data) == (messages[:3], False)


def test_an_image_comes_back_as_a_data_url_and_no_model_is_sent_its_bytes(sandbox):
    png = base64.b64encode(b"\x89PNG\r\n\x1a\n" + random.Random(0).randbytes(300_000)).decode()
    url = f"data:image/png;base64,{png}"

    def bot(said):
        return lambda image_url: said if image_url == url else "I see nothing."

    client = opik.Opik(project_name=PROJECT)
    ended = datetime.now(UTC)
    trace = client.trace(input={"image_url": url}, output={"output": "A dog."}, end_time=ended)
    client.end()
    assert "attachment" in sandbox.store.traces[trace.id]["input"]["image_url"]
    assert capture(trace.id, "--expected", "cat")["item"]["input"] == {"image_url": url}
    assert_catches(bot("A dog."), bot("A cat."))
    assert max(len(json.dumps(prompt)) for prompt in sandbox.model.prompts) < 5000


@cases(
    ("given", "reason"),
    [
        ({"opik_truncated": True, "reason": "<omitted_due_to_size_21MB>"}, "too large"),
        ({"input": ""}, "recorded no input"),
        ({"image": "[input-attachment-1-1798892024618-sdk.png]"}, "no longer has an attachment"),
    ],
)
def test_a_placeholder_is_no_input(sandbox, given, reason):
    trace = production_trace(sandbox, given, "wrong")
    assert_blocked(capture(trace, "--expected", "right"), reason, "--input")
    assert capture(trace, "--expected", "right", "--input", "hi")["item"]["input"] == "hi"


def test_a_given_input_wins_and_may_be_json(sandbox, trace):
    item = capture(trace, "--expected", RIGHT, "--input", '{"question": "Refunds?"}')["item"]
    assert (item["input"], item["source_trace_id"]) == ({"question": "Refunds?"}, trace)


def test_a_history_of_the_users_own_shape_is_still_passed_as_data(sandbox):
    from tests.seed import SeededSuite, evaluators

    suite = SeededSuite(sandbox, items=[{"evaluators": evaluators("Says earlier")}])
    [item] = suite.dataset.versions[-1].items.values()
    item["data"] = {"question": "q", "history": [{"input": "earlier"}]}
    result = opik_gate.run("suite", app=lambda question, history: history[0]["input"])
    assert (result.run.trials, result.new_items[0].outcome) == (1, "passed")


def test_other_work_in_a_thread_is_no_turn_and_a_named_session_is_never_reused(sandbox):
    for name, given in (("chat", "hi"), ("make_title", {"transcript": "hi"}), ("chat", "bye")):
        trace = production_trace(sandbox, given, "wrong", name=name, thread_id="t")
    assert capture(trace, "--expected", "right")["item"]["history"] == [
        {"input": "hi", "output": "wrong"}
    ]
    capture(
        production_trace(sandbox, {"message": "hi", "session_id": "theirs"}, "no"),
        "--expected",
        "right",
    )
    assert stored(sandbox)[1]["data"]["history"] == []
