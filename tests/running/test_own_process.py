"""The command keeps the application in a process of its own."""

import json
import os
import signal
from pathlib import Path

import pytest

from opik_gate.sandbox.web import Reply
from tests.helpers import as_json, assert_blocked, background, failing, until, write_policy

cases = pytest.mark.parametrize
STUBBORN = """
    import os, signal, sys, time
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    def answer(question):
        open("began", "w").write(str(os.getpid()))
        time.sleep(600)
"""


def statuses(sandbox):
    return [run.record["status"] for run in sandbox.store.experiments.values()]


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and " Z " not in stat.read_text()


@cases(
    ("source", "runs"),
    [
        ("import os\ndef answer(question):\n    os._exit(0)", ["cancelled"]),
        ("import os\nos._exit(0)", []),
    ],
)
def test_an_application_that_ends_its_process_blocks(sandbox, shop, module, source, runs):
    assert_blocked(as_json("run", "--app", f"{module(source)}:answer"), "exited with the code 0")
    assert statuses(sandbox) == runs


@cases(
    ("stop", "code", "status"),
    [(signal.SIGINT, 130, "cancelled"), (signal.SIGTERM, 130, "cancelled"), (9, -9, "running")],
)
def test_a_stopped_run_leaves_no_application_behind(sandbox, shop, module, stop, code, status):
    with background("opik-gate", "run", "--app", f"{module(STUBBORN)}:answer") as process:
        pid = until(lambda: Path("began").exists() and Path("began").read_text())
        os.killpg(process.pid, stop)
        assert process.wait(60) == code
    assert statuses(sandbox) == [status]
    until(lambda: not is_running(pid), 10)


def test_a_run_that_waits_for_opik_can_be_stopped(sandbox, shop, module):
    sandbox.fault = failing("/traces/batch", Reply(503))
    with background(
        "opik-gate", "run", "--app", f"{module('answer = lambda question: question')}:answer"
    ) as process:
        until(lambda: "unavailable" in Path("process.log").read_text())
        process.terminate()
        assert process.wait(60) == 130
    assert statuses(sandbox) == ["cancelled"]


def test_one_worker_is_the_importing_thread_even_after_a_timeout(sandbox, shop, module):
    write_policy(app_workers=1, app_timeout_seconds=0.3)
    source = """
        import asyncio, os, sqlite3, time
        db, loop = sqlite3.connect(":memory:"), asyncio.get_event_loop()
        async def answer(question):
            assert (os.environ["OPIK_GATE_RUN"], asyncio.get_running_loop()) == ("1", loop)
            if question == "card":
                time.sleep(600)
            return db.execute("select 'right'").fetchone()[0]
    """
    result = as_json("run", "--app", f"{module(source)}:answer", "--no-confirm")
    assert [case["outcome"] for case in result["new_items"]] == ["failed", "passed", "passed"]
    assert "app_timeout_seconds (0.3)" in result["new_items"][0]["reason"]


def test_what_the_application_sets_up_on_import_is_honoured(sandbox, shop, module, monkeypatch):
    """Its .env file may hold the judge's key, and its anonymizer must keep text out of Opik."""
    key = os.environ["OPENAI_API_KEY"]
    monkeypatch.delenv("OPENAI_API_KEY")
    source = f"""
        import os, opik
        from opik.anonymizer import create_anonymizer
        os.environ["OPENAI_API_KEY"] = {key!r}
        opik.hooks.add_anonymizer(create_anonymizer([("right", "[gone]")]))
        answer = opik.track(lambda question: "right")
    """
    assert as_json("run", "--app", f"{module(source)}:answer")["candidate"]["pass_rate"] == 1
    sent = json.dumps([one.body for one in sandbox.requests if one.path.endswith("/batch")])
    assert ("[gone]" in sent, '"right"' in sent) == (True, False)
