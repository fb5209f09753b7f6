"""Each kind of application, through `run` to its verdict. A later `verify` must agree."""

import asyncio
import os
import threading
from typing import TypedDict

import opik
import pytest

import opik_gate
from opik_gate.opik_api.wire import WholeItem
from opik_gate.running.in_process import InProcess
from opik_gate.running.interface import Setup
from tests.helpers import write_policy
from tests.seed import SeededSuite, evaluators

cases = pytest.mark.parametrize


def said(question, broken):
    return "wrong" if broken and question == "refund" else "that is right"


def plain(broken):
    return lambda question: said(question, broken)


def asynchronous(broken):
    @opik.track
    async def answer(question):
        await asyncio.sleep(0)
        return said(question, broken)

    return answer


def streaming(broken):
    @opik.track
    def answer(question):
        yield from said(question, broken)

    return answer


def streaming_asynchronously(broken):
    async def answer(question):
        for letter in said(question, broken):
            yield letter

    return answer


def mutating(broken):
    def answer(payload):
        question = payload.pop("question")
        payload["seen"] = broken
        return said(question, broken)

    return answer


def crashing(broken):
    return lambda question: {}[question] if said(question, broken) == "wrong" else "right"


def hanging(broken):
    def answer(question):
        if said(question, broken) == "wrong":
            threading.Event().wait(30)
        return "right"

    return answer


def graph(broken):
    from langchain_core.language_models.fake_chat_models import FakeListChatModel
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, StateGraph

    class State(TypedDict, total=False):
        question: str
        answer: str

    def respond(state):
        assert "answer" not in state  # no trial sees another's thread
        model = FakeListChatModel(responses=[said(state["question"], broken)])
        return {"answer": model.invoke(state["question"]).content}

    builder = StateGraph(State).add_node(respond).add_edge(START, "respond")
    return builder.compile(checkpointer=InMemorySaver())


@cases(
    "build",
    [plain, asynchronous, streaming, streaming_asynchronously, mutating, crashing, hanging, graph],
)
def test_a_broken_build_is_held_and_a_good_one_ships(shop, build):
    timeout = 0.5 if build is hanging else 60
    write_policy(min_items=1, latency_p90_max_increase="off", app_timeout_seconds=timeout)
    first = opik_gate.run(app=build(False))
    assert (first.status, first.candidate.pass_rate) == ("insufficient_evidence", 1)
    for broken, status, trials in ((True, "hold", 7), (False, "ship", 4)):
        result = opik_gate.run(app=build(broken))
        assert (result.status, result.recorded, result.run.trials) == (status, True, trials)
        assert [case.input for case in result.regressions] == [{"question": "refund"}] * broken
        later = opik_gate.verify("suite")
        assert (later.criteria, later.regressions) == (result.criteria, result.regressions)


def call(app, data, description=None):
    item, attempts = WholeItem("item", data, description=description), []
    with InProcess() as application:
        application.load(
            Setup(app=app, items=[item], own_checks={}, project="p", workers=1, timeout=5)
        )
        application.attempt(["item"], attempts.append)
    return attempts[0].answer and attempts[0].answer.output


def takes_text(question: str, language="en"):
    return [question, language]


@cases(
    ("data", "received"),
    [
        ({"input": "hi"}, ("hi", "en")),
        ({"input": {"question": "hi", "language": "fr"}}, ("hi", "fr")),
        ({"question": "hi", "tags": ["safety"], "expected_output": "no"}, ("hi", "en")),
        ({"question": "hi", "category": "a column of a CSV file"}, ("hi", "en")),
    ],
)
def test_how_the_input_is_passed(data, received):
    assert call(takes_text, data) == list(received)


def test_a_function_that_takes_anything_gets_no_tag_or_expected_output():
    data = {"question": "hi", "tags": ["a"], "expected_output": "b", "source_trace_id": "c"}
    assert call(lambda **given: given, data) == {"question": "hi"}


@cases(
    ("description", "chosen"),
    [
        ("Regression from trace 1: bad. Entrypoint: search", "search"),
        ("Entrypoint: search. Ask the search team first!", "search"),
        ("Entrypoint: search\n\nA note", "search"),
        ("Entrypoint: search index (since May)", "index"),
        ("Entrypoint: search_v2", "other"),
        (None, "other"),
    ],
)
def test_the_entrypoint_picks_the_function_whatever_follows_it(description, chosen):
    app = {"search": lambda q: "search", "search index": lambda q: "index", "*": lambda q: "other"}
    assert call(app, {"input": "hi"}, description) == chosen


async def exits(question):
    raise SystemExit(0)


@cases("app", [lambda q: None, lambda q: iter([]), lambda q: exit(0), exits])
def test_no_answer_or_an_exit_is_a_crash(app):
    assert call(app, {"input": "hi"}) is None
    assert call(asynchronous(False), {"input": "hi"}) == "that is right"


def test_workers_that_call_a_frameworks_run_sync_can_share_its_async_client(sandbox):
    SeededSuite(sandbox, items=[{"evaluators": evaluators('The reply contains "r"')}] * 8)
    write_policy(app_timeout_seconds=20)
    framework = {"asyncio": asyncio, "pool": asyncio.Lock()}  # tied to the first loop that waits
    source = "async def ask():\n    async with pool:\n        return await asyncio.sleep(0.02, 'r')"
    exec(compile(source, "site-packages/framework.py", "exec"), framework)

    async def own_work(thread):
        assert threading.current_thread() is thread

    def answer(question):
        loop = asyncio.get_event_loop()
        loop.run_until_complete(own_work(threading.current_thread()))
        return loop.run_until_complete(loop.create_task(framework["ask"]()))

    assert opik_gate.run(app=answer, confirm=False).candidate.pass_rate == 1


def test_a_call_that_blocks_the_shared_loop_fails_no_later_one(shop):
    async def answer(question):
        threading.Event().wait(30 if question == "refund" else 0)
        return "right"

    write_policy(app_workers=2, app_timeout_seconds=0.3)
    assert opik_gate.run(app=answer, confirm=False).candidate.pass_rate < 1
    assert opik_gate.run(app=asynchronous(False), verify=False).candidate.pass_rate == 1


@cases("workers", [1, 2])
def test_a_worker_keeps_its_thread_and_its_event_loop(sandbox, workers):
    SeededSuite(sandbox, items=[{"evaluators": evaluators('The reply contains "1"')}] * 8)
    write_policy(app_workers=workers)
    used = set()

    def answer(question):
        loop = asyncio.get_event_loop()  # as the run_sync of several frameworks does
        used.add((threading.current_thread(), loop))
        return loop.run_until_complete(asyncio.sleep(0.01, os.environ["OPIK_GATE_RUN"]))

    assert opik_gate.run(app=answer).candidate.pass_rate == 1
    assert len(used) == workers
    assert (threading.current_thread() in dict(used)) == (workers == 1)
    assert "OPIK_GATE_RUN" not in os.environ


def test_an_annotation_may_name_what_only_type_checkers_import(shop, module):
    name = module("def answer(question: str, log: Logger | None = None) -> Reply: return 'right'")
    result = opik_gate.run(app=f"{name}:answer")
    assert {item.outcome for item in result.new_items} == {"passed"}
