"""`run`, beside promptfoo on the same application and judge."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import yaml

from benchmarks.costly_opik import CostlyOpik
from benchmarks.timing import GATE, Scoreboard, Timing, in_turn, once, pause_for_prefect, set_policy
from tests.seed import SeededSuite, evaluators

PROMPTFOO = "promptfoo@0.121.20"
CALL_SECONDS = 0.2
APPLICATION = f"""
import time

def answer(question):
    time.sleep({CALL_SECONDS})
    return "That is right: " + question

def call_api(prompt, options, context):
    return {{"output": answer(prompt)}}
"""
TRACED = """
import opik
import slow_app

complete = opik.track(slow_app.answer)

@opik.track
def retrieve(question):
    return [f"Passage {number} on {question}. " * 20 for number in range(5)]

@opik.track
def answer(question):
    retrieve(question)
    return complete(question)
"""


def run(sandbox: CostlyOpik, board: Scoreboard) -> None:
    _stage(sandbox, 400)
    theirs, ours = in_turn(_promptfoo(sandbox, 400), _ours())
    passed = json.loads(Path("promptfoo.json").read_text())["results"]["stats"]["successes"]
    assert (passed, ours.result["status"]) == (400, "ship")
    ratio = theirs.seconds / ours.seconds
    measured = f"{_shown(ours)}; promptfoo {theirs.seconds:.1f} s: {ratio:.2f}× faster"
    board.add("run, 400 items", measured, "2×", ratio >= 2)

    sandbox.writes = 0
    [traced] = in_turn(_ours("traced_app"), rounds=1)
    writes = sandbox.writes // 2
    assert traced.result["status"] == "ship"
    measured = f"{_shown(traced)}, {writes} writes"
    board.add("The same, with three traced steps", measured, "20 writes", writes <= 20)

    _stage(sandbox, 4000)
    once(_ours())
    large = once(_ours())
    assert large.result["status"] == "ship"
    ratio = large.seconds / ours.seconds
    met = ratio <= 11 and large.megabytes < 500
    board.add("run, 4,000 items", f"{_shown(large)}: {ratio:.1f}× as long", "11×, 500 MB", met)
    sandbox.model_seconds = 0


def fleet(sandbox: CostlyOpik, board: Scoreboard) -> None:
    _stage(sandbox, 50, suites=[f"suite-{number}" for number in range(20)])
    set_policy(app="slow_app:answer")
    command = [*GATE, "nightly", "--run", "--format", "json"]
    once(command)
    pause_for_prefect()
    night = once(command)
    assert [result["status"] for result in night.result["results"]] == ["ship"] * 20
    assert night.result["slack"] == "sent"
    board.add("nightly --run, 20 suites of 50", _shown(night), "within 90 s", night.seconds <= 90)
    sandbox.model_seconds = 0


def _stage(sandbox: CostlyOpik, items: int, suites: Sequence[str] = ("suite",)) -> None:
    sandbox.reset()
    sandbox.model_seconds = CALL_SECONDS
    set_policy()
    Path("slow_app.py").write_text(APPLICATION)
    Path("traced_app.py").write_text(TRACED)
    asked = [f"The response says right: question {number}" for number in range(items)]
    for name in suites:
        SeededSuite(sandbox, name, [{"evaluators": evaluators(one)} for one in asked])


def _ours(module: str = "slow_app") -> list[str]:
    return [*GATE, "run", "suite", "--app", f"{module}:answer", "--format", "json"]


def _shown(timing: Timing) -> str:
    return f"{timing.seconds:.1f} s, {timing.megabytes:.0f} MB"


def _promptfoo(sandbox: CostlyOpik, items: int) -> list[str]:
    home = Path(sys.prefix, "promptfoo")
    if not (program := home / "node_modules/.bin/promptfoo").exists():
        install = ["npm", "install", "--ignore-scripts", "--prefix", str(home), PROMPTFOO]
        subprocess.run(install, check=True, stdout=subprocess.DEVNULL)
    config = {
        "prompts": ["{{question}}"],
        "providers": ["file://slow_app.py"],
        "defaultTest": {"options": {"provider": "openai:chat:gpt-5-nano"}},
        "tests": [
            {
                "vars": {"question": f"question {number}"},
                "assert": [{"type": "llm-rubric", "value": f"Says right: question {number}"}],
            }
            for number in range(items)
        ],
    }
    Path("promptfooconfig.yaml").write_text(yaml.safe_dump(config))
    off = ("TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION")
    settings = [f"PROMPTFOO_DISABLE_{name}=1" for name in off]
    settings += [
        f"PROMPTFOO_CONFIG_DIR={Path.cwd()}/.promptfoo",
        f"PROMPTFOO_PYTHON={sys.executable}",
    ]
    # Whatever it still sends out ends at the stand-in.
    settings += [f"HTTPS_PROXY={sandbox.url}", "NO_PROXY=127.0.0.1"]
    options = ["-j", "16", "--no-cache", "--no-table", "--no-progress-bar", "-o", "promptfoo.json"]
    return ["env", *settings, str(program), "eval", *options]
