"""Every fault at every request of every job: the result is the right one, or `blocked`.

By default a seeded sample runs. OPIK_GATE_TEST_ALL_FAULTS=1 runs them all and prints the count.
"""

import json
import random
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

from opik_gate.reports.json_text import as_data
from opik_gate.sandbox.slack import as_read
from opik_gate.sandbox.web import Reply, json_reply, refuse
from tests.helpers import SUITE, background, cli, forget_suites, stored, write_policy
from tests.seed import SeededSuite, evaluators, production_trace

TIMEOUT = 0.5


def paged(change):
    def fault(request, serve, sandbox):
        if "page" not in request.query:
            return serve()
        return change(request, json.loads(serve().body), sandbox)

    return fault


def repeat_page(request, page, sandbox):
    if request.query["page"] == "1":  # there is no earlier page, so repeat a record
        return json_reply(page | {"content": page["content"][:1] * len(page["content"])})
    request.query["page"] = "1"
    return sandbox.answer(request)


FAULTS = {
    "429": lambda *_: refuse(429, "Too Many Requests", **{"RateLimit-Reset": "1"}),
    "500": lambda *_: refuse(500, "Internal Server Error"),
    "503": lambda *_: Reply(503, b"<html>Unavailable</html>", "text/html"),
    "timeout": lambda _, serve, __: (serve(), time.sleep(TIMEOUT * 1.2), "drop")[-1],
    "dropped": lambda *_: "drop",
    "truncated": lambda _, serve, __: ("truncate", serve()),
    "html": lambda *_: Reply(200, b"<html>Sign in</html>", "text/html"),
    "repeated page": paged(repeat_page),
    "missing page": paged(lambda _, page, __: json_reply(page | {"content": []})),
}


def held_suite(sandbox):
    """A second push with several pages and a passed-over run, to make every kind of read."""
    suite = SeededSuite(sandbox, items=[{"data": {"text": "x" * 2000}}] * 60)
    suite.clock += 80_000
    suite.run(metadata={"git_sha": "a"}), suite.run({0: "F", 59: "C"}), suite.run({5: "-"})
    run = suite.run({0: "F", 59: "C"}, metadata={"git_sha": "b"})
    return run, sandbox.store.experiments[run].record


def verify_job(sandbox):
    _, record = held_suite(sandbox)

    def check(result):
        assert (result["status"], len(result["regressions"])) in (("hold", 2), ("blocked", 0))
        assert record["metadata"]["git_sha"] == "b"
        assert "verdict" in record["metadata"] or not result["recorded"]

    return ["verify", "suite", "--record", "--project", "support-bot"], check


def accept_job(sandbox):
    run, record = held_suite(sandbox)

    def check(result):
        assert record["metadata"]["git_sha"] == "b"
        assert result["status"] == "blocked" or record["tags"] == ["baseline"]

    return ["accept", run, "--reason", "on purpose"], check


def capture_job(sandbox):
    production_trace(sandbox, "refund window?", "within 24 hours")

    def check(result):
        suite = sandbox.store.find_dataset("support-bot-regressions")
        items = list(suite.versions[-1].items.values()) if suite and suite.versions else []
        assert len(items) == 1 or (result["status"], items) == ("blocked", [])
        assert all("source_trace_id" in item["data"] for item in items)

    return [
        "capture",
        "refund in 24 hours",
        "--project",
        "support-bot",
        "--expected-output",
        "no",
    ], check


def nightly_job(sandbox):
    held_suite(sandbox)

    def check(result):
        assert result["status"] in ("hold", "blocked")
        assert all(
            len(one["regressions"]) == 2 for one in result["results"] if one["status"] == "hold"
        )
        assert result["slack"] == "failed" or result["status"] in sandbox.slack.messages[0]["text"]

    return ["nightly"], check


def run_job(sandbox):
    items = [{"data": {"input": q}, "evaluators": evaluators("Says right")} for q in ("a", "b")]
    suite = SeededSuite(sandbox, items=items)
    write_policy(app="bot:answer", min_items=1, latency_p90_max_increase="off")
    suite.run(judge_model="gpt-5-nano")

    def check(result):
        assert (result["status"], len(result["regressions"])) in (("hold", 1), ("blocked", 0))
        assert len(sandbox.store.experiments) <= 2

    Path("bot.py").write_text("answer = lambda question: {'a': 'right', 'b': 'wrong'}[question]")
    return ["run"], check


def run_flow_job(sandbox):
    from opik_gate.flows.run import run
    from opik_gate.tasks.publish import result_of

    _, check = run_job(sandbox)
    return lambda: as_data(result_of(run(return_state=True))), check


def nightly_run_job(sandbox):
    _, check_one = run_job(sandbox)

    def check(night):
        assert night["status"] in ("hold", "blocked")
        for result in night["results"]:
            check_one(result)

    return ["nightly", "--run"], check


def capture_many_job(sandbox):
    sandbox.store.server_version = "2.1.24"
    SeededSuite(sandbox, "support-bot-regressions", 2)
    for number, thread in enumerate([None, "chat", "chat"]):
        production_trace(sandbox, f"q{number}", "wrong", tags=["bad"], thread_id=thread)

    def check(result):
        items = {item["id"]: item["data"] for item in stored(sandbox)}
        captured = [one["item"]["id"] for one in result["results"] if one["status"] == "captured"]
        assert set(captured) <= items.keys()
        assert result["status"] == "blocked" or (len(captured), len(items)) == (3, 5)
        assert all(len(data["history"]) == 1 for data in items.values() if data["input"] == "q2")

    return ["capture", "--trace-tag", "bad", "--expected-output", "right", "--suite", SUITE], check


def status_job(sandbox):
    held_suite(sandbox)

    def check(result):
        assert (result["status"] in ("hold", "blocked"), sandbox.writes) == (True, 0)

    return ["status"], check


def waive_job(sandbox):
    item, policy = SeededSuite(sandbox).item_ids[0], write_policy()

    def check(result):
        assert (item in policy.read_text()) == (result["status"] == "waived")

    return ["waive", item, "--reason", "r", "--owner", "o", "--until", "2999-01-01"], check


def doctor_job(sandbox):
    held_suite(sandbox)

    def check(result):
        assert (sandbox.writes, sandbox.slack.messages) == (0, [])

    return ["doctor"], check


def kind(request):
    """The same request in a freshly seeded world has other ids."""
    path = "/".join(part for part in request.path.split("/") if len(part) != 36)
    return request.method, path, request.query.get("page"), request.query.get("size")


JOBS = [verify_job, accept_job, capture_job, capture_many_job, nightly_job, run_job]
JOBS += [status_job, waive_job, doctor_job, run_flow_job, nightly_run_job]
THROUGH_PREFECT = (nightly_job, run_flow_job, nightly_run_job)
SAMPLE = {nightly_job: 2, run_job: 2, run_flow_job: 1, nightly_run_job: 1}


@pytest.mark.parametrize("lasting", [False, True], ids=["once", "lasting"])
@pytest.mark.parametrize("job", JOBS)
def test_a_fault_never_changes_the_result(
    job, lasting, sandbox, webhook, monkeypatch, all_faults, request
):
    prefect = request.getfixturevalue("prefect") if job in THROUGH_PREFECT else None
    monkeypatch.setattr("opik_gate.opik_api.client.RATE_LIMIT_PATIENCE_SECONDS", 1)
    monkeypatch.setattr("opik_gate.opik_api.client.OUTAGE_PATIENCE_SECONDS", 0)
    monkeypatch.setattr("opik_gate.opik_api.rows.TRIALS_PER_PAGE", 80)
    write_policy()

    def play(fault):
        sandbox.reset()
        if prefect:
            forget_suites(prefect)
        args, check = job(sandbox)
        sandbox.requests.clear()
        sandbox.fault = fault
        result = args() if callable(args) else json.loads(cli(*args, "--format", "json").stdout)
        check(result)
        assert "Unexpected" not in json.dumps(result)
        return result["status"]

    right = play(None)
    assert right != "blocked"
    requests = Counter(kind(one) for one in sandbox.requests if "/chat/" not in one.path)
    cases = [
        (target, nth, name)
        for target, count in sorted(requests.items(), key=str)
        for nth in range(count)
        for name in FAULTS
        if target[2] or "page" not in name
    ]
    if not all_faults:
        quick = [case for case in cases if not (lasting and case[2] == "timeout")]
        cases = random.Random(lasting).sample(quick, SAMPLE.get(job, 6))
    for target, nth, name in cases:
        seen, hits = [], []

        def fault(request, serve, case=(target, nth, name), seen=seen, hits=hits):
            target, nth, name = case
            if kind(request) == target:
                seen.append(request)
                if len(seen) == nth + 1 or (lasting and len(seen) > nth):
                    hits.append(request)
                    return FAULTS[name](request, serve, sandbox)
            return serve()

        # Short only when needed: on a busy machine it would cause retries of its own.
        monkeypatch.setenv("OPIK_GATE_TIMEOUT", str(TIMEOUT if name == "timeout" else 60))
        status = play(fault)
        assert hits, (target, nth, name)
        # Doctor reports a Slack that stumbles once, where the nightly would try again.
        tried_once = job is doctor_job and "/slack/" in target[1]
        assert lasting or tried_once or status == right, (target, nth, name)
    print(f"{job.__name__}: {len(cases)} faults over {requests.total()} requests")


def test_a_nightly_killed_at_any_step_loses_no_hold(sandbox, webhook, prefect, all_faults):
    write_policy()

    def night():
        webhook.messages.clear()
        sandbox.requests.clear()
        return json.loads(cli("nightly", "--format", "json").stdout)["results"][0]

    suite = SeededSuite(sandbox)
    suite.run(), suite.run()
    night()
    steps = list(range(len(sandbox.requests) + 1))  # one more for a hold's details
    for step in steps if all_faults else steps[-2:]:
        suite.run({0: "F"})
        sandbox.requests.clear()
        killed = threading.Event()
        with background("opik-gate", "nightly") as process:

            def kill(request, serve, step=step, process=process, killed=killed):
                if len(sandbox.requests) <= step:
                    return serve()
                process.kill(), killed.set()
                return "drop"

            sandbox.fault = kill
            assert killed.wait(60)
        sandbox.fault = None
        suite.run({0: "F"})
        result = night()
        assert (result["status"], result["change"]) == ("hold", "new"), step
        assert "HOLD" in as_read(webhook.messages[1])
        suite.run()
        assert night()["change"] == "recovered"
    print(f"nightly: {len(steps)} steps to kill it at")


def test_no_secret_reaches_a_result_a_log_or_prefects_database(
    sandbox, webhook, prefect, prefect_server, monkeypatch, caplog, capfd, tmp_path, all_faults
):
    from opik_gate.flows.capture import capture
    from opik_gate.tasks.publish import result_of
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogHandler
    from prefect.settings import get_current_settings

    from opik_gate.reports.json_text import json_text

    planted = "pl4nted"
    caplog.set_level("INFO")
    (tmp_path / "config").write_text(f"[opik]\napi_key = opik-{planted}-key\n")
    monkeypatch.setenv("OPIK_CONFIG_PATH", str(tmp_path / "config"))
    monkeypatch.setenv("OPENAI_API_KEY", f"sk-{planted}-key")
    monkeypatch.setenv("SLACK_API_URL", f"{sandbox.url}/slack/api")
    monkeypatch.setenv("OPIK_GATE_TIMEOUT", str(TIMEOUT))
    monkeypatch.setattr("opik_gate.opik_api.client.RATE_LIMIT_PATIENCE_SECONDS", 0)
    held_suite(sandbox)
    trace = production_trace(sandbox, "refund?", "24 hours")

    def echo(status):  # as a careless proxy's error page does
        return lambda request, *_: Reply(status, f"{request.path} {request.headers}".encode())

    faults = [echo(200), echo(401), echo(500), *([FAULTS["dropped"]], FAULTS.values())[all_faults]]
    hook = {"SLACK_WEBHOOK_URL": f"{sandbox.url}/slack/services/{planted}"}
    bot = {"SLACK_BOT_TOKEN": f"xoxb-{planted}", "SLACK_CHANNEL": "C1"}
    said = [json_text(result_of(capture(trace, "5 days", return_state=True)))]
    assert "Incorrect API key provided: [hidden]" in said[0]
    for fault in faults:
        for slack in (hook, bot):
            sandbox.fault = lambda request, serve, fault=fault: (
                fault(request, serve, sandbox)
                if "/experiments" in request.path or "/slack" in request.path
                else serve()
            )
            said.append(cli("nightly", "--format", "json", **slack).output)
            assert '"slack": "failed"' in said[-1]
        said.append(cli("verify", "suite").output)
    sandbox.fault = None
    said.append(cli("nightly", SLACK_WEBHOOK_URL=f"127.0.0.1/ {planted}").output)
    APILogHandler().flush(), EventsWorker.drain_all()
    time.sleep(1.5)  # the server writes task runs in batches

    stored = b"".join(path.read_bytes() for path in get_current_settings().home.glob("prefect.db*"))
    assert b"[hidden]" in stored
    assert planted.encode() not in stored
    assert planted not in "".join([*said, caplog.text, *capfd.readouterr()])
