"""When Prefect itself is the trouble, the night still ends soon, and Slack still hears."""

import os
import subprocess
import sys

import httpx
import pytest
from filelock import FileLock
from opik_gate.flows.nightly import nightly
from opik_gate.tasks.publish import result_of
from prefect.settings import (
    PREFECT_API_URL,
    PREFECT_HOME,
    get_current_settings,
    temporary_settings,
)

from opik_gate.sandbox.server import Sandbox
from opik_gate.sandbox.slack import as_read
from opik_gate.sandbox.web import Reply, refuse
from tests.helpers import as_json, assert_blocked, cli, failing, write_policy
from tests.seed import SeededSuite


@pytest.fixture
def proxy(prefect, prefect_server):
    """Stands in front of the real server, so that a test can make it fail."""
    with Sandbox() as proxy, httpx.Client(base_url=prefect_server.url) as http:

        def forward(request):
            reply = http.request(
                request.method, request.path, params=request.query, json=request.body
            )
            return Reply(reply.status_code, reply.content)

        proxy.answer = forward
        with temporary_settings({PREFECT_API_URL: f"{proxy.url}/api"}):
            yield proxy


def test_a_server_that_goes_away_is_waited_for_once_and_not_for_each_suite(
    sandbox, proxy, webhook, monkeypatch
):
    monkeypatch.setattr("opik_gate.tasks.connection.SECONDS_WHILE_GONE", 0.3)
    for number in range(30):
        SeededSuite(sandbox, f"suite-{number}")
    proxy.fault = failing("/variables/name", "drop")
    night = result_of(nightly(return_state=True))
    assert {result.status for result in night.results} == {"blocked"}
    assert "Prefect is unreachable" in as_read(webhook.messages[0])
    asked = [request.path for request in proxy.requests if "/variables" in request.path]
    assert sum(asked.count(path) == 1 for path in asked) >= 20


@pytest.mark.parametrize("in_the_environment", [True, False])
def test_a_refused_secret_block_loses_no_digest_in_silence(
    sandbox, suite, proxy, request, in_the_environment
):
    if in_the_environment:
        request.getfixturevalue("webhook")
    suite.run(), suite.run({0: "F"})
    proxy.fault = failing("/block_documents", refuse(403, "no"))
    state = nightly(return_state=True)
    assert state.name == ("Reported" if in_the_environment else "NotDelivered")
    assert bool(sandbox.slack.messages) == in_the_environment


def test_a_lock_that_is_never_freed_is_told_to_slack(prefect, webhook, monkeypatch):
    monkeypatch.setattr("opik_gate.tasks.schedule.LONGEST_WAIT_SECONDS", 0.1)
    with FileLock(get_current_settings().home / "opik-gate-nightly.lock"):
        assert_blocked(as_json("nightly"), "Another nightly")
    assert "Another nightly" in as_read(webhook.messages[0])


def test_a_home_that_cannot_be_written_blocks_only_a_local_server(suite, prefect, tmp_path):
    suite.run(), suite.run()
    home = write_policy() / "home"  # under a file, which stops even root
    with temporary_settings({PREFECT_HOME: home}):
        assert as_json("nightly")["status"] == "ship"
    with temporary_settings({PREFECT_HOME: home}, restore_defaults=[PREFECT_API_URL]):
        assert_blocked(as_json("nightly"), "cannot keep its data", "PREFECT_HOME")
        assert "cannot keep its data" in cli("serve").stdout


def test_the_command_does_not_wait_to_report_to_a_server_that_has_gone(sandbox, suite, proxy):
    suite.run(), suite.run({0: "F"})

    def gone_at_the_end(request, serve):
        return "drop" if any("/artifacts" in one.path for one in proxy.requests) else serve()

    proxy.fault = gone_at_the_end
    script = (
        "from opik_gate.tasks import connection; connection.SECONDS_WHILE_GONE = 0.1; "
        "from opik_gate.cli.app import main; main()"
    )
    env = os.environ | {"PREFECT_API_URL": f"{proxy.url}/api"}
    run = subprocess.run([sys.executable, "-c", script, "nightly"], env=env, capture_output=True)
    assert (run.returncode, b"1 hold" in run.stdout) == (1, True)
    assert sum(one.path.endswith("/set_state") for one in proxy.requests) == 1  # Running


def test_wrong_credentials_are_named_though_the_health_route_needs_none(suite, proxy):
    proxy.fault = lambda request, serve: serve() if "health" in request.path else refuse(401, "no")
    [fault] = [one for one in as_json("doctor")["checks"] if one["state"] == "fault"]
    assert (fault["name"], "PREFECT_API_KEY" in fault["remedy"]) == ("Prefect", True)
    serve = cli("serve")
    assert (serve.exit_code, "PREFECT_API_KEY" in serve.stdout) == (5, True)
