import os
import re

import httpx

from tests.helpers import ROOT, background, until

# Loaded by every Python process of the demo, the Prefect server included.
WATCHER = """
import sys
def watch(event, args):
    if event in ("socket.connect", "socket.getaddrinfo"):
        address = args[1] if event == "socket.connect" else args
        host = address[0] if isinstance(address, tuple) else "127.0.0.1"
        print(host, file=open({log!r}, "a"))
        if host not in ("127.0.0.1", "localhost", b"127.0.0.1"):
            raise OSError("the demo must stay on loopback")
sys.addaudithook(watch)
"""


def without_ids(text):
    return re.sub(r"[0-9a-f-]{36}| +$", "", text, flags=re.M)


def statuses(ui):
    return [one["status"] for one in httpx.post(f"{ui}/api/deployments/filter").json()]


def check_the_demo(program, tmp_path, sandbox):
    """It plays the whole loop, on loopback, as the README shows."""
    sandbox.requests.clear()
    watch, work = tmp_path / "watch", tmp_path / "work"
    watch.mkdir(), work.mkdir()
    (watch / "sitecustomize.py").write_text(WATCHER.format(log=str(watch / "hosts")))
    users = {
        "PREFECT_API_URL": f"{sandbox.url}/theirs",
        "SLACK_WEBHOOK_URL": f"{sandbox.url}/theirs",
    }
    env = os.environ | users | {"PYTHONPATH": str(watch), "COLUMNS": "80"}
    log = tmp_path / "demo.log"
    with background(program, "demo", "--serve", env=env, cwd=work, log=log):
        ui = until(lambda: re.search(r"Prefect UI: (\S+)/deployments", log.read_text()))[1]
        # Ready, not merely listed: a signal in the middle of Prefect's start-up prints a traceback.
        until(lambda: statuses(ui) == ["READY"] * 5)
    shown = log.read_text()
    assert re.findall(r"^ ([A-Z]+) ", shown, re.M) == [
        "CAPTURED",
        "BLOCKED",
        "SHIP",
        "HOLD",
        "HOLD",
        "SHIP",
    ]
    assert "Refunds really made by all those runs: 0" in shown
    assert shown.count("Last passed in fixed (commit fixed), failing since refactor") == 2
    assert re.search("hold · NEW.*ship · recovered", shown, re.S)
    assert "Traceback" not in shown
    assert set((watch / "hosts").read_text().split()) == {"127.0.0.1"}
    assert (sandbox.requests, list(work.iterdir())) == ([], [])
    in_readme = re.search(r"```text\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
    lines = iter(without_ids(shown).splitlines())
    assert all(line in lines for line in without_ids(in_readme).splitlines() if line != "…")
