"""The manual's commands run, its policies parse, and its recipe makes runs that verify."""

import os
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import typer.main

from opik_gate.cli.app import app
from opik_gate.policy.load import parse_policy
from opik_gate.policy.model import PolicyDocument
from opik_gate.sandbox.seed import SeededSuite, production_trace
from tests.helpers import ROOT, as_json, cli, row, write_policy

PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]
SUITE = "support-bot-regressions"


def blocks(language):
    found = (re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S) for page in PAGES)
    return [textwrap.dedent(block) for on_page in found for block in on_page]


COMMANDS = [
    line for block in blocks("bash") for line in block.splitlines() if line.startswith("opik-gate ")
]


@pytest.mark.parametrize("line", COMMANDS)
def test_commands(line, sandbox, monkeypatch, request):
    suite = SeededSuite(sandbox, SUITE)
    monkeypatch.setenv("BASELINE_ID", suite.run())
    monkeypatch.setenv("CANDIDATE_ID", suite.run())
    monkeypatch.setenv("TRACE_ID", production_trace(sandbox, "refund window?", "24 hours"))
    name, *args = shlex.split(os.path.expandvars(line.partition(" > ")[0]))[1:]
    if name == "serve":  # it never returns; the deployment tests run it
        assert typer.main.get_command(app).commands[name].make_context(name, args).params["cron"]
        return
    if name == "nightly":
        request.getfixturevalue("prefect")
    if name != "init":
        write_policy()
    assert cli(name, *args).exit_code == (4 if name == "check-judge" else 0)


@pytest.mark.parametrize("text", [block for block in blocks("yaml") if "\njobs:" not in block])
def test_policies(text):
    assert parse_policy(text.encode(), "the manual").model_fields_set


def test_the_policy_table_has_every_key_with_its_default():
    rows = re.findall(r"^\| `(\w+)` \| `(.*?)` \|", (ROOT / "docs/policy.md").read_text(), re.M)
    assert {key for key, _ in rows} == PolicyDocument.model_fields.keys()
    documented = parse_policy("\n".join(map(": ".join, rows)).encode(), "the manual")
    assert documented.model_dump() == PolicyDocument().model_dump()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_example_for_pytest(sandbox):
    [example] = [block for block in blocks("python") if "import opik_gate" in block]
    exec(example, defined := {})
    suite = SeededSuite(sandbox, SUITE)
    suite.run(), suite.run()
    write_policy()
    defined["test_the_newest_run_may_ship"]()
    suite.run({0: "F"})
    with pytest.raises(AssertionError, match="regression"):
        defined["test_the_newest_run_may_ship"]()


def test_the_recipe_that_runs_a_suite(sandbox):
    trace = production_trace(sandbox, {"question": "refund window?"}, "24 hours")
    as_json("capture", trace, "--assert", "Says 5 days", "--no-proof")
    [recipe] = [block for block in blocks("python") if "run_tests" in block]
    Path("run_suite.py").write_text(recipe)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    for answer, tags in (("5 days", ["main"]), ("24 hours", [])):
        Path("my_app.py").write_text(f"def answer(question):\n    return {answer!r}\n")
        subprocess.run(
            [*git, "commit", "-qm", answer, "--allow-empty", "--no-gpg-sign"], check=True
        )
        subprocess.run(
            [sys.executable, "-B", "run_suite.py", "support-bot", SUITE, *tags], check=True
        )
    write_policy(run_tags="main")
    result = as_json("verify", SUITE, "--candidate", Path("run-id.txt").read_text())
    assert (result["status"], row(result, "regressions")["observed"]) == ("hold", 1)
    configs = [run.record["metadata"] for run in sandbox.store.experiments.values()]
    assert [config["judge_model"] for config in configs] == ["gpt-5-nano"] * 2
    assert len({config["git_sha"] for config in configs}) == 2
