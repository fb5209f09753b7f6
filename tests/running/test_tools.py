"""No tool runs for real in a trial unless the policy says so."""

import importlib
import json
import os
import sys
from pathlib import Path

import opik
import pytest

import opik_gate
from opik_gate.policy.load import parse_policy
from tests.helpers import as_json, assert_blocked, capture, cli, stored, write_policy
from tests.seed import SeededSuite, evaluators

cases = pytest.mark.parametrize
NEVER = {"returns": {"ok": True}}
SHOP = """
    from pathlib import Path
    import opik, pydantic

    class Order(pydantic.BaseModel):
        status: str

    class Gone(Exception):
        pass

    def ran(what):
        with open("ran", "a") as log:
            print(what, file=log)

    @opik.track(type="tool")
    def look_up(order, detail=False) -> "Order":
        ran(f"look_up {order}")
        if order == "17":
            raise Gone("no such order")
        return Order(status=Path("status").read_text())

    @opik.track(type="tool")
    def refund(order, amount):
        ran("refund")
        return {"receipt": "R-1"}

    @opik.track(project_name="support-bot")
    def answer(order, session_id=None):
        opik.update_current_trace(thread_id=session_id)
        try:
            status = look_up(order=order).status
        except Gone as error:
            return str(error)
        return f"{status} {refund(order, float(Path('amount').read_text()))}"
"""


def ran():
    done = Path("ran").read_text().splitlines() if Path("ran").exists() else []
    Path("ran").unlink(missing_ok=True)
    return done


def policy(**tools):
    write_policy(min_items=1, latency_p90_max_increase="off", tools=tools)


@pytest.fixture
def agent(module, sandbox):
    """Its production has served order 18, and then 17 in the same conversation."""
    sys.path.insert(0, os.getcwd())
    Path("status").write_text("shipped"), Path("amount").write_text("12.5")
    shop = importlib.import_module(module(SHOP))
    shop.answer("18", "chat"), shop.answer("17", "chat")
    opik.flush_tracker()
    shop.traces = sorted(sandbox.store.traces)
    ran()
    return shop


def item(assertion, **data):
    return {"data": data, "evaluators": evaluators(assertion)}


def test_the_first_run_blocks_with_lines_that_can_be_pasted(sandbox, agent):
    capture(agent.traces[0], "--guard", "--assert", 'The reply contains "shipped"')
    path = write_policy(app=f"{agent.__name__}:answer")
    shown = cli("run")
    assert (shown.exit_code, ran(), sandbox.store.experiments) == (5, [], {})
    lines = shown.stdout[shown.stdout.index("tools:\n") :]
    assert parse_policy(path.read_bytes() + lines.encode(), "").tools.keys() == {
        "look_up",
        "refund",
    }
    assert "\n    tools:\n      look_up:" in cli("run", "--format", "markdown").stdout


def test_a_tool_that_only_production_has_called_must_be_named_too(sandbox, agent):
    SeededSuite(sandbox, items=[item("Says so", input="18")])
    policy(look_up="live")
    assert opik_gate.run(app=agent.answer).reason.endswith("these tools: refund.")


def test_a_conversation_is_replayed_with_its_results_and_errors_and_runs_nothing(sandbox, agent):
    capture(agent.traces[1], "--guard", "--assert", 'The reply is exactly: "no such order"')
    [data] = [one["data"] for one in stored(sandbox)]
    assert [call["name"] for call in data["history"][0]["tool_calls"]] == ["look_up", "refund"]
    assert data["tool_calls"][0]["error"] == {"type": "Gone", "message": "no such order"}
    Path("status").write_text("lost")
    policy(look_up="recorded", refund=NEVER)

    result = as_json("run", "--app", f"{agent.__name__}:answer")

    assert (result["candidate"]["pass_rate"], ran()) == (1, [])
    assert result["tools_not_run"] == ["look_up", "refund"]
    [trial] = [one for one in sandbox.store.traces.values() if one["source"] == "experiment"]
    assert trial["output"]["input"]["history"][0]["output"] == "shipped {'receipt': 'R-1'}"
    assert [s["type"] for s in sandbox.store.spans[trial["id"]].values()].count("tool") == 3


def test_a_regression_shows_a_changed_argument_and_a_changed_result(sandbox, agent):
    check = 'The agent calls the tool refund with {"amount": 12.5}'
    capture(agent.traces[0], "--guard", "--assert", check)
    policy(look_up="live", refund=NEVER)
    opik_gate.run(app=agent.answer)
    Path("status").write_text("lost"), Path("amount").write_text("1250")
    [regression] = opik_gate.run(app=agent.answer).regressions
    assert regression.candidate_output == "lost {'ok': True}"
    assert set(ran()) == {"look_up 18"}
    shown = cli("verify", "support-bot-regressions", COLUMNS="400").stdout
    before, now = (line for line in shown.splitlines() if "Calls " in line)
    assert ('"shipped"' in before, "12.5" in before, '"lost"' in now, "1250" in now) == (True,) * 4
    assert "did not run: refund." in shown

    agent.answer("18")  # outside a run it is the real tool again
    assert ran() == ["look_up 18", "refund"]


def test_a_recorded_tool_runs_only_for_a_new_call(sandbox, agent):
    recorded = [{"name": "look_up", "arguments": {"order": 18}, "result": {"status": "old"}}]
    SeededSuite(
        sandbox, items=[item('The reply contains "old new new"', input="", tool_calls=recorded)]
    )
    Path("status").write_text("new")
    policy(look_up="recorded", refund=NEVER)

    def answer(question):
        calls = agent.look_up("18"), agent.look_up("19"), agent.look_up("18", detail=True)
        return " ".join(order.status for order in calls)

    assert opik_gate.run(app=answer).candidate.pass_rate == 1
    assert ran() == ["look_up 19", "look_up 18"]


def test_any_other_tool_may_be_live_or_never_run(sandbox, agent):
    SeededSuite(sandbox, items=[item('The reply contains "shipped"', input="18")])
    policy(**{"*": "live"})
    opik_gate.run(app=agent.answer)
    assert ran() == ["look_up 18", "refund"]
    policy(**{"*": NEVER, "look_up": "live"})
    opik_gate.run(app=agent.answer)
    assert ran() == ["look_up 18"]


SHAPES = {
    "async": "async def pay(to): {real}\nasync def answer(q): return await pay(q)",
    "stream": "def pay(to):\n    {real}\n    yield 1\nanswer = lambda q: list(pay(q))",
    "method": "tool = lambda f: f\nclass A:\n    @tool\n    def pay(self, to): {real}\n"
    "answer = lambda q, p=A().pay: p(q)",
    "nested": "def answer(q):\n    def pay(to): {real}; return q\n    return pay(to=q)",
    "renamed": "tool = lambda n: lambda f: f\n@tool('Pay')\ndef f(**to): {real}\n"
    "answer = lambda q: f(q=q)",
    "class": "class T:\n    name: str = 'pay'\n    def _run(self, to): {real}\n"
    "answer = lambda q: T()._run(q)",
    "pool": "from concurrent.futures import ThreadPoolExecutor as P\n"
    "def pay(to):\n    'Doc'\n    {real}\n"
    "answer = lambda q, pool=P(): [pay.__doc__.lower(), pool.submit(pay, q).result()]",
}  # fmt: skip


@cases("shape", SHAPES)
def test_an_untraced_tool_of_any_shape_is_intercepted_and_seen(sandbox, module, shape):
    app = module(SHAPES[shape].format(real="open('ran', 'w').write('pay')"))
    asked = ["The agent calls the tool pay", 'The agent never calls the tool pay with {"to": 1}']
    SeededSuite(
        sandbox, items=[{"evaluators": evaluators(*asked, 'The reply contains "fine"')}] * 3
    )
    policy(pay={"returns": "fine"})
    assert (opik_gate.run(app=f"{app}:answer").candidate.pass_rate, ran()) == (1, [])


def test_a_tool_that_cannot_be_found_blocks_until_its_function_is_named(sandbox, module):
    tools = module("def send(to):\n    open('ran', 'w').write('mail')")
    app = module(f"def answer(q):\n    from {tools} import send\n    return send(q)")
    SeededSuite(sandbox, items=[item("The agent calls the tool mail")])
    for rule in (NEVER, "recorded"):
        policy(mail=rule)
        assert "function: MODULE:NAME" in opik_gate.run(app=f"{app}:answer").next_step
    assert sandbox.writes == 0
    policy(mail=NEVER | {"function": f"{tools}:send"})
    assert (opik_gate.run(app=f"{app}:answer").candidate.pass_rate, ran()) == (1, [])


@cases("name", ["wire_money", "submit", "transfer_to_agent"])
def test_an_unknown_tool_stops_the_run_before_it_runs(sandbox, name):
    SeededSuite(sandbox, items=[item("Says so")] * 40)
    made = []

    def answer(question):
        try:
            opik.track(name=name, type="tool")(made.append)(question)
        except Exception:
            return "The tool failed."

    result = opik_gate.run(app=answer)
    assert (f"{name}: " in result.next_step, made) == (True, [])
    assert [run.record["status"] for run in sandbox.store.experiments.values()] == ["cancelled"]


def test_a_models_request_for_an_unknown_tool_stops_the_run_too(sandbox):
    SeededSuite(sandbox, items=[item("Says so")])
    request, made = {"type": "tool_use", "name": "mail", "input": {}}, []

    def answer(question):
        opik.track(type="llm")(lambda: {"content": [request]})()
        return made.append("mail") or "Sent."

    assert ("mail" in opik_gate.run(app=answer).reason, made) == (True, [])


def test_a_namesake_that_was_intercepted_in_a_tools_place_is_noticed(sandbox, module):
    source = "import opik\ndef pay(): ...\n"
    source += "answer = lambda q: opik.track(name='pay', type='tool')(str)(q)"
    SeededSuite(sandbox, items=[item("Says so")])
    policy(pay=NEVER)
    assert "may have run" in opik_gate.run(app=f"{module(source)}:answer").reason


def test_a_method_of_the_tools_name_is_not_taken_for_it(sandbox, module):
    source = "class Order:\n    def settle(self): ...\nanswer = lambda q: 'Paid.'"
    SeededSuite(sandbox, items=[item("The agent never calls the tool settle")])
    policy(settle=NEVER)
    assert "no function of theirs: settle" in opik_gate.run(app=f"{module(source)}:answer").reason


@pytest.mark.parametrize(
    ("reply", "stopped"),
    [
        ("Paid.", True),
        ("Card rejected by validation.", True),
        ("1 validation error for pay", False),
    ],
)
def test_a_request_that_something_else_answered_stops_the_run(sandbox, module, reply, stopped):
    asked = {
        "role": "assistant",
        "tool_calls": [{"id": "c", "function": {"name": "pay", "arguments": {}}}],
    }
    messages = [asked, {"role": "tool", "tool_call_id": "c", "content": reply}]
    SeededSuite(sandbox, items=[item("Says so")])
    policy(pay=NEVER)
    app = module(f"def pay(): ...\nanswer = lambda q: {messages}")
    assert ("may have run" in (opik_gate.run(app=f"{app}:answer").reason or "")) == stopped


REPLAYED = """
    import os
    from langchain_core.tools import tool

    def notify(to, options):
        open("ran", "a").write(f"{options}\\n")

    def stream():
        yield "real"

    @tool(response_format="content_and_artifact")
    def search(query: str):
        "Search."

    def answer(question):
        notify("me", {"a": 1}), notify("me", {"a": 1, "key": os.environ["SHOP_API_KEY"]})
        found = search.invoke({"type": "tool_call", "id": "c", "args": {"query": "q"}})
        return f"{''.join(stream())} {found.content} {found.artifact}"
"""


def test_replaying_none_a_stream_and_an_artifact_and_keeping_a_key_out(
    sandbox, module, monkeypatch
):
    monkeypatch.setenv("SHOP_API_KEY", "a-key-of-the-shop")
    calls = [
        {"name": "notify", "arguments": {"to": "me", "options": {"a": 1}}},
        {"name": "search", "arguments": {"query": "q"}, "result": {"content": "c", "artifact": 2}},
    ]
    SeededSuite(
        sandbox, items=[item('The reply is exactly: "ab c 2"', input="q", tool_calls=calls)]
    )
    policy(notify="recorded", search="recorded", stream={"returns": ["a", "b"]})
    assert opik_gate.run(app=f"{module(REPLAYED)}:answer").candidate.pass_rate == 1
    assert [("key" in line) for line in ran()] == [True]
    assert "a-key-of-the-shop" not in json.dumps([one.body for one in sandbox.requests])


def test_a_check_on_an_argument_that_the_tool_lacks_blocks(sandbox, agent):
    SeededSuite(sandbox, items=[item('The agent never calls the tool refund with {"ordr": 1}')])
    policy(**{"*": NEVER})
    assert "order, amount" in opik_gate.run(app=agent.answer).next_step


@cases("late", ["later()", "threading.Thread(target=later).start()"])
def test_a_call_that_was_left_behind_still_runs_no_tool(sandbox, module, late):
    source = f"""
        import threading
        go, done = threading.Event(), threading.Event()
        def pay(): open("ran", "w").write("pay")
        def later():
            go.wait(), pay(), done.set()
        def answer(question):
            return {late}
    """
    SeededSuite(sandbox, items=[item("Says so")])
    write_policy(tools={"pay": NEVER}, app_timeout_seconds=0.1)
    opik_gate.run(app=f"{(app := module(source))}:answer", confirm=False)
    sys.modules[app].go.set()
    assert (sys.modules[app].done.wait(30), ran()) == (True, [])


def test_never_calls_sees_a_tool_that_lost_its_decorator(sandbox, module):
    app = module("def pay(to): return locals()\nanswer = lambda q: pay(q) if '0' in q else 'No.'")
    SeededSuite(sandbox, items=[item("The agent never calls the tool pay")] * 2)
    policy(**{"*": "live"})
    failed, passed = opik_gate.run(app=f"{app}:answer", confirm=False).new_items
    assert (failed.outcome, passed.outcome) == ("failed", "passed")
    assert json.loads(failed.candidate_output) == {"to": "question 0"}


@cases(
    ("text", "returns"),
    [
        ("{returns: {ok: True, id: '007', a: no}}", {"ok": True, "id": "007", "a": "no"}),
        ("\n    returns:", None),
        ("{returns: Sent}", "Sent"),
    ],
)  # fmt: skip
def test_returns_is_read_as_data(text, returns):
    tool = parse_policy(f"tools:\n  pay: {text}".encode(), "").tools["pay"]
    assert (tool.mode, tool.returns) == ("never", returns)


@cases("text", ["", "never", "true", "{function: a:b}", "{return: 1}", "{mode: live, returns: 1}"])
def test_a_doubtful_entry_blocks(shop, text):
    Path("opik-release-policy.yaml").write_text(f"tools:\n  pay: {text}")
    assert_blocked(as_json("verify", "suite"), "line 2")


ON_A_THREAD = """
import threading, time
from pathlib import Path

def refund():
    Path("refunded").touch()

def answer(question):
    time.sleep(0.3)  # so that several trials are under way
    (thread := threading.Thread(target=refund)).start()
    thread.join()
    time.sleep(0.3)
    return "done"
"""
NO_REFUND = [{"evaluators": evaluators("The agent never calls the tool refund")}]


def test_a_live_tool_on_a_thread_of_no_trial_is_no_pass(sandbox, module):
    SeededSuite(sandbox, items=NO_REFUND * 3), write_policy(tools={"refund": "live"})
    result = opik_gate.run(app=f"{module(ON_A_THREAD)}:answer", confirm=False)
    assert "passed" not in {item.outcome for item in result.new_items}
    assert len(result.new_items) == 3


def test_a_tool_that_only_a_check_names_must_be_in_the_policy(sandbox, module):
    SeededSuite(sandbox, items=NO_REFUND), write_policy()
    result = opik_gate.run(app=f"{module(ON_A_THREAD)}:answer")
    assert ("these tools: refund" in result.reason, Path("refunded").exists()) == (True, False)


def test_a_suites_own_tools_do_not_undo_the_others(sandbox, module):
    SeededSuite(sandbox, items=NO_REFUND)
    write_policy(tools={"refund": {"returns": 1}}, suites={"suite": {"tools": {"*": "live"}}})
    result = opik_gate.run(app=f"{module(ON_A_THREAD)}:answer", confirm=False)
    assert (result.new_items[0].outcome, Path("refunded").exists()) == ("failed", False)
