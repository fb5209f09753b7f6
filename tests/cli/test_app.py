import json
import os
import pty
import subprocess
import sys
import time

import pytest

from tests.helpers import BIN, as_json, assert_blocked, cli, write_policy


@pytest.mark.parametrize(
    "args",
    [
        ["verify"],
        ["verify", ""],
        ["verify", "a", "--candidate", ""],
        ["verify", "a", "b", "c"],
        ["verify", "a", "b", "--candidate", "c"],
        ["verify", "a", "--format", "pdf"],
        ["verify", "a", "--wait", "-1"],
        ["capture"],
        ["waive", "item"],
        ["release"],
    ],
)
def test_wrong_usage_exits_2(sandbox, args):
    assert cli(*args).exit_code == 2
    assert sandbox.requests == []


def test_a_bug_is_blocked_and_never_a_verdict(suite, monkeypatch):
    suite.run(), suite.run()
    monkeypatch.setattr("opik_gate.verifying.steps.decide", lambda *_: 1 / 0)
    assert_blocked(as_json("verify", "suite"), "ZeroDivisionError")


def test_the_result_alone_goes_to_standard_output_and_prefect_is_not_loaded(suite, tmp_path):
    suite.run(), suite.run({0: "M"}, at=time.time())
    program = [sys.executable, "-X", "importtime", BIN / "opik-gate"]
    run = subprocess.run(
        [*program, "verify", "suite", "--wait", "1", "--format", "json"],
        capture_output=True,
        text=True,
    )
    assert (run.returncode, json.loads(run.stdout)["status"]) == (3, "needs_review")
    assert "Waiting for Opik to catch up" in run.stderr
    assert not any(line.endswith((" prefect", " litellm")) for line in run.stderr.splitlines())
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_colour_on_a_terminal(suite, no_color, coloured):
    suite.run(), suite.run()
    write_policy()
    screen, terminal = pty.openpty()
    env = os.environ | {"NO_COLOR": no_color, "TERM": "xterm"}
    subprocess.run([BIN / "opik-gate", "verify", "suite"], stdout=terminal, env=env, check=True)
    assert (b"32m" in os.read(screen, 10_000)) == coloured
    os.close(screen), os.close(terminal)


@pytest.mark.slow
def test_the_nightly_needs_no_prefect_server_and_prints_no_traceback(suite, tmp_path):
    suite.run(), suite.run({0: "F"})
    env = {name: value for name, value in os.environ.items() if "LOGGING" not in name}
    run = subprocess.run(
        [BIN / "opik-gate", "nightly", "--suite", "suite", "--suite", "gone", "--format", "json"],
        capture_output=True,
        text=True,
        env=env | {"PREFECT_HOME": str(tmp_path / "home")},
    )
    statuses = [result["status"] for result in json.loads(run.stdout)["results"]]
    assert (run.returncode, statuses) == (5, ["blocked", "hold"])
    assert "Gated suite: hold" in run.stderr
    assert "opik_gate/" not in run.stderr


def test_a_closed_pipe_keeps_the_verdicts_code_and_a_full_disk_blocks(suite):
    suite.run(), suite.run()
    command = [BIN / "opik-gate", "verify", "suite"]
    closed, pipe = os.pipe()
    os.close(closed)
    run = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE)
    os.close(pipe)
    assert (run.returncode, run.stderr) == (3, b"")
    with open("/dev/full", "w") as full:
        run = subprocess.run(command, stdout=full, stderr=subprocess.PIPE)
    assert (run.returncode, b"No space left" in run.stderr) == (5, True)
