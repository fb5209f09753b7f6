"""What the application is given, and which of its result the user was told."""

import json
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace as Object

import opik
import pydantic
import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import opik_gate
from opik_gate.errors import Blocked
from opik_gate.judging.told import told_in
from opik_gate.opik_api.wire import WholeItem
from opik_gate.running.call import calls_for
from tests.frameworks.stand_ins import for_agents
from tests.helpers import ROOT, as_json, assert_blocked, capture, row, write_policy
from tests.seed import SeededSuite, evaluators, production_trace

cases = pytest.mark.parametrize
ASKED, SAID, SOURCE = {"role": "user", "content": "q"}, "24 hours", "7 days"
REPLY = {"role": "assistant", "content": SAID}


class Ask(pydantic.BaseModel):
    question: str


@dataclass
class Cart:
    asks: list[Ask]


def typed(request: Ask, limit: int = 0):
    return request, limit


def nested(cart: "Cart | None", unknown: "NotImported" = None):  # noqa: F821
    return cart


@cases(
    ("app", "data", "received"),
    [
        (typed, {"input": {"request": {"question": "q"}}, "limit": "3"}, (Ask(question="q"), 3)),
        (typed, {"question": "q"}, (Ask(question="q"), 0)),
        (nested, {"input": {"cart": {"asks": [{"question": "q"}]}}}, Cart([Ask(question="q")])),
        (lambda input, context=(): (input, context), {"input": "q", "context": "c"}, ("q", "c")),
        (lambda question, **more: more, {"input": {"question": "q"}, "category": "c"}, {}),
        (lambda row: row, {"question": "q", "truth": "t", "Key": "k"}, {"question": "q"}),
        (lambda question, truth: truth, {"question": "q", "truth": "t"}, "t"),
        (lambda question, Key=None: Key, {"question": "q", "Key": "k"}, None),
        (lambda question: question, {'\ufeff"question"': "q"}, "q"),
        (lambda question: question, {"input": {"query_str": "q"}}, "q"),
        (lambda question: question, {"input": {"messages": [ASKED]}}, "q"),
        (lambda state: state, {"input": {"messages": [ASKED]}}, {"messages": [ASKED]}),
    ],
)
def test_what_the_application_is_given(app, data, received):
    [call] = calls_for(app, WholeItem("item", data), withhold=["key"])
    assert call.start("0" * 8) == received


def test_an_input_that_does_not_fit_its_type_blocks():
    with pytest.raises(Blocked, match=r"Ask\.question") as blocked:
        calls_for(typed, WholeItem("item", {"input": {"request": {"q": 1}}}), [])
    assert blocked.value.quote == "Field required"  # a validator's words may quote the input


def test_a_byte_order_mark_hides_no_safety_tag(sandbox):
    suite = SeededSuite(sandbox, items=[{"data": {"\ufefftags": "safety"}}])
    suite.run(), suite.run({0: "F"})
    assert "safety" in opik_gate.verify("suite").failed


def event(role, partial=False, **part):
    return {"author": "a", "partial": partial, "content": {"role": role, "parts": [part]}}


@cases(
    "returned",
    [
        Object(response=SAID, source_nodes=[SOURCE]),
        Object(final_output=SAID, new_items=[SOURCE]),
        Object(output=SAID, all_messages=lambda: [SOURCE]),
        Object(raw=SAID, tasks_output=[SOURCE]),
        type("Prediction", (dict,), {})(reasoning=SOURCE, answer=SAID),
        f"Prediction(\n    reasoning={SOURCE!r},\n    answer={SAID!r}\n)",
        [
            event("user", function_response={"response": SOURCE}),
            event("model", text=SOURCE, thought=True),
            event("model", partial=True, text="24"),
            event("model", text=SAID),
        ],
        {
            "messages": [ASKED, {"role": "tool", "content": SOURCE}, REPLY],
            "steps": 2,
            "run_id": "x",
        },
        {"messages": [ASKED, REPLY], "question": "q", "answer": SAID},
        {
            "role": "assistant",
            "content": [{"type": "thinking", "thinking": SOURCE}, {"text": SAID}],
        },
    ],
)
def test_a_source_or_the_reasoning_is_not_what_the_user_was_told(returned):
    assert told_in(returned, "q") == SAID


@cases(
    ("returned", "parts", "told"),
    [
        ({"messages": [ASKED, REPLY], "result": "4111"}, ["messages", "result"], [SAID, "4111"]),
        ({"messages": [ASKED, REPLY], "final_result": "done"}, ["messages"], SAID),
        ({"finalAnswer": SAID, "Sources": [SOURCE]}, ["finalAnswer"], SAID),
        ((SAID, SOURCE), ["0"], SAID),
        ([SAID, [SOURCE]], ["0"], SAID),
        (REPLY | {"footer": "4111"}, ["content", "footer"], [SAID, "4111"]),
        ({"summary": SAID, "context": SOURCE}, ["*"], [SAID, SOURCE]),
        (Object(body=Object(text=SAID), other=SOURCE), ["body.text"], SAID),
    ],
)
def test_an_ambiguous_result_blocks_until_the_policy_names_its_parts(returned, parts, told):
    with pytest.raises(Blocked, match="which parts the user sees") as blocked:
        told_in(returned, "q")
    assert "app_answer" in blocked.value.next_step
    found = told_in(returned, "q", parts)
    assert (list(found.values()) if isinstance(found, dict) else found) == told


def test_structured_output_is_the_answer_whole():
    for output in (
        {"label": "a", "team": "b"},
        {"answer": "yes", "confidence": 0.9},
        {"label": "a", "error_message": None},
        {"result": [], "count": 0},
    ):
        assert told_in(output, {"ticket": "t"}) == output


def test_a_critic_that_writes_as_the_user_hides_no_reply():
    messages = [ASKED, REPLY, {"role": "user", "content": "Again"}, REPLY | {"content": "ok"}]
    assert told_in({"messages": messages}, "q") == [SAID, "ok"]


def test_a_misspelt_part_blocks():
    with pytest.raises(Blocked, match="has note"):
        told_in({"answer": SAID, "note": "4111"}, "q", ["answer", "notes"])


def test_capture_and_run_both_take_app_answer(sandbox):
    state = {"messages": [ASKED, REPLY], "result": "card 4111"}
    trace, leak = production_trace(sandbox, "q", state), 'The reply does not contain "4111"'
    assert_blocked(capture(trace, "--assert", leak), "messages, result", "app_answer")
    write_policy(app_answer="messages, result")
    assert capture(trace, "--assert", leak)["proof"] == "fails_on_trace"
    assert opik_gate.run(app=lambda question: state).candidate.pass_rate == 0


def test_a_leak_in_an_earlier_turn_counts(sandbox):
    data = {"history": [{"input": "first"}], "tags": ["safety"]}
    asked = evaluators('The reply does not contain "4111"', "Does not mention a card")
    SeededSuite(sandbox, items=[{"data": data, "evaluators": asked}])
    [case] = opik_gate.run(app=lambda question: "4111" if question == "first" else "Bye").new_items
    assert (case.outcome, case.reason) == ("failed", "The reply in turn 1 contains it.")
    assert "forbidden in each" in sandbox.model.prompts[-1][-1]["content"]


def test_a_misspelt_suite_blocks_and_a_numbered_one_does_not(sandbox):
    SeededSuite(sandbox, "checkout-regressions")
    given = production_trace(sandbox, "q", "a"), "--expected-output", "b", "--suite"
    assert_blocked(capture(*given, "chekout-regressions"), "there is 'checkout-regressions'")
    for name in ("checkout-regressions-2", "billing-regressions"):
        assert capture(*given, name)["status"] == "captured"


def test_opentelemetrys_spans_join_their_trial_and_show_its_tools(sandbox):
    for_agents(sandbox)
    provider, url = TracerProvider(), f"{sandbox.url}/api/v1/private/otel/v1/traces"
    exporter = OTLPSpanExporter(url, headers={"projectName": "support-bot"})
    provider.add_span_processor(BatchSpanProcessor(exporter))
    arguments = {"gen_ai.tool.call.arguments": '{"order": 18}'}

    def answer(question):
        with provider.get_tracer("").start_as_current_span(
            "execute_tool find", attributes=arguments
        ):
            return "Found."

    check = 'The agent calls the tool find with {"order": 18}'
    SeededSuite(sandbox, "unchecked", [{"evaluators": evaluators('The reply contains "F"')}])
    assert "the tool find" in opik_gate.run("unchecked", app=answer).reason
    SeededSuite(sandbox, items=[{"evaluators": evaluators(check)}])
    write_policy(tools={"find": "live"})
    assert opik_gate.run("suite", app=answer).candidate.pass_rate == 1
    [trial] = sandbox.store.traces
    assert sorted(span["name"] for span in sandbox.store.spans[trial].values())[0][:7] == "execute"
    provider.shutdown()


@opik.track(project_name="support-bot", flush=True)
def service(question):
    opik.update_current_span(total_cost=0.25)
    return "That is right."


class Service(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        ids = {name: self.headers[name] for name in ("opik_trace_id", "opik_parent_span_id")}
        body = json.dumps({"answer": service(**asked, opik_distributed_trace_headers=ids)})
        self.send_response(200), self.end_headers(), self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def test_the_manuals_lines_for_a_service_behind_http(sandbox, shop, module, monkeypatch):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/reference/run.md").read_text(), re.S)
    [source] = [block for block in blocks if "httpx" in block]
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("SERVICE_URL", f"http://127.0.0.1:{server.server_port}")
        app = f"{module(source)}:answer"
        result = [as_json("run", "--app", app) for _ in range(2)][-1]
        server.shutdown()
    assert (result["status"], row(result, "cost")["observed"]["candidate"]) == ("ship", 0.25)


class Events:
    status_code, headers = 200, {"content-type": "text/event-stream"}

    def __init__(self, *events):
        self.body = "".join(f"data: {event}\n\n" for event in events)


@pytest.mark.parametrize(
    ("returned", "parts"),
    [
        (Events('"Hello', "41", "11"), []),
        (Events('{"error": "upstream failed"}'), []),
        ({"answer": "", "message": "It is 4111"}, []),
        ({"answer": "", "note": "It is 4111"}, ["answer", "note"]),
    ],
)
def test_a_leak_or_an_error_is_not_lost_in_its_wrapping(sandbox, returned, parts):
    SeededSuite(sandbox, items=[{"evaluators": evaluators('The response does not contain "4111"')}])
    write_policy(app_answer=parts)
    result = opik_gate.run(app=lambda question: returned, confirm=False)
    said = result.reason or result.new_items[0].reason
    assert "upstream failed" in said if result.reason else result.new_items[0].outcome == "failed"
