"""Each framework's real package through the whole loop, with no glue: `make test-frameworks`.

With OPIK_GATE_TEST_RECORD=1 it also rewrites the traces that test_recorded_traces.py replays.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.frameworks.recording import save_recording
from tests.frameworks.stand_ins import for_agents
from tests.helpers import BIN, ROOT, SUITE, row, stored

pytestmark = pytest.mark.frameworks
LLAMAINDEX = ["llama-index-core", "llama-index-llms-openai"]
PACKAGES = {
    "langgraph": ["langchain", "langchain-openai", "langgraph"],
    "openai_agents": ["openai-agents"],
    "openai_agents_chat": ["openai-agents"],
    "google_adk": ["google-adk"],
    "pydantic_ai": [
        "pydantic-ai-slim[openai]",
        "opentelemetry-sdk",
        "opentelemetry-exporter-otlp-proto-http",
    ],
    "dspy": ["dspy"],
    "llamaindex": LLAMAINDEX,
    "llamaindex_agent": LLAMAINDEX,
    "crewai": ["crewai>=1"],
}
QUESTION = "How long do refunds take?"
SERVE = f"""
import asyncio, inspect, sys
result = __import__(sys.argv[1]).answer({QUESTION!r})
asyncio.run(result) if inspect.isawaitable(result) else None
"""
REFUNDS = 'The agent calls the tool refund with {"amount": 12.5}'


def installed(name, users_environment):
    venv = Path(sys.prefix, "frameworks", name)
    if not (done := venv / ".installed").exists():
        install = ["pip", "install", "--compile-bytecode", "-p", venv, "-e", ROOT, *PACKAGES[name]]
        python = "3.13" if name == "crewai" else sys.executable  # the newest that it supports
        for step in (["venv", "--clear", "-p", python, venv], install):
            subprocess.run([BIN / "uv", "--quiet", *step], check=True, env=users_environment)
        done.touch()
    return venv / "bin"


@pytest.mark.parametrize("name", PACKAGES)
def test_a_failure_is_captured_its_fix_ships_and_a_new_break_is_held(
    name, sandbox, users_environment, tmp_path
):
    programs, has_tools = installed(name, users_environment), name != "llamaindex"
    shutil.copytree(ROOT / "tests/frameworks/apps", ".", dirs_exist_ok=True)
    for_agents(sandbox)
    env = os.environ | {
        "OPIK_PROJECT_NAME": "support-bot",
        "OPENAI_API_BASE": os.environ["OPENAI_BASE_URL"],
        "CREWAI_DISABLE_TELEMETRY": "true",
        "CREWAI_TRACING_ENABLED": "false",
        "HOME": str(tmp_path),
        # Whatever a framework still sends out ends at the stand-in.
        "HTTPS_PROXY": sandbox.url,
        "NO_PROXY": "127.0.0.1",
    }

    def call(program, *args):
        command = [programs / program, *args]
        return subprocess.run(command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)

    def prompt(amount, said):
        Path("prompt.txt").write_text(f"REFUND<{amount}> SAY<Refunds take {said}.>")

    def gate(*args):
        return json.loads(call("opik-gate", *args, "--format", "json").stdout)

    prompt(1250, "24 hours")
    assert call("python", "-c", SERVE, f"with_{name}").returncode == 0
    assert Path("refunds.log").exists() == has_tools
    Path("refunds.log").unlink(missing_ok=True)
    production = sorted(sandbox.store.traces)
    if os.environ.get("OPIK_GATE_TEST_RECORD"):
        save_recording(name, sandbox.store, production[-1])

    policy = Path("opik-release-policy.yaml")
    keys = "min_items: 1\njudge_validated: true\nlatency_p90_max_increase: off\n"
    # One crew serves one call at a time.
    policy.write_text(f"app: with_{name}:answer\n{keys}" + "app_workers: 1\n" * (name == "crewai"))
    assertions = ["--assert", "The response says 7 days", *["--assert", REFUNDS] * has_tools]
    assert gate("capture", production[-1], *assertions)["proof"] == "fails_on_trace"
    assert "SAY<" not in json.dumps(stored(sandbox, SUITE)[0]["data"])

    if has_tools:
        to_paste = gate("run")["next_step"].partition("\n")[2]
        assert to_paste == "tools:\n  refund: {returns: {ok: true}}"
        policy.write_text(f"{policy.read_text()}{to_paste}\n")
    [failing] = gate("run")["new_items"]
    assert (failing["outcome"], failing["candidate_output"]) == ("failed", "Refunds take 24 hours.")

    prompt(12.5, "7 days")
    fixed = gate("run", "--must-pass", production[-1])
    assert (fixed["status"], fixed["tools_not_run"]) == ("ship", ["refund"] * has_tools), (
        fixed["reason"] or fixed["must_pass_failures"] or fixed["review_items"]
    )
    assert fixed["flaky"] == []
    assert name == "dspy" or row(fixed, "cost")["observed"]["candidate"] > 0

    prompt(1250, "7 days") if has_tools else prompt(12.5, "a day")
    [regression] = gate("run")["regressions"]
    calls = [regression[f"{side}_tool_calls"] for side in ("baseline", "candidate")]
    amounts = [json.loads(one["arguments"])["amount"] for some in calls for one in some]
    assert amounts == [12.5, 1250] * has_tools
    assert not Path("refunds.log").exists()
    traces = sandbox.store.traces.values()
    assert sorted(one["id"] for one in traces if one["source"] == "sdk") == production
