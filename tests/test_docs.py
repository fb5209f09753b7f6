"""The manual's commands run, its policies parse, and its examples work."""

import os
import re
import shlex
import shutil
import subprocess
import textwrap
from pathlib import Path

import pytest
import typer.main
import yaml

from opik_gate.cli.app import app
from opik_gate.policy.init import policy_text
from opik_gate.policy.load import parse_policy
from opik_gate.policy.model import PolicyDocument
from tests.helpers import BIN, ROOT, cli, write_policy
from tests.seed import SeededSuite, production_trace

PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/**/*.md"))]
SUITE = "support-bot-regressions"


def blocks(language):
    found = (re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S) for page in PAGES)
    return [textwrap.dedent(block) for on_page in found for block in on_page]


COMMANDS = [
    line for block in blocks("bash") for line in block.splitlines() if line.startswith("opik-gate ")
]
PRINTS = {
    "accept": r" ACCEPTED .* is now the baseline",
    "capture": r" (CAPTURED|UPDATED|WOULD CAPTURE) .*support-bot-regressions",
    "check-judge": r" INSUFFICIENT EVIDENCE .*label",
    "doctor": r" OK  0 faults",
    "history": r" HISTORY  support-bot-regressions, 2 runs: 1 ship",
    "init": r"Wrote .*opik-release-policy.yaml",
    "nightly": r" SHIP  Nightly: 1 ship.*Sent to Slack",
    "prefect-yaml": r"# Written by .*run: true",
    "run": r" (SHIP|DONE)  (support-bot-regressions v1: (no gate failed|1 of 1 item)|Release)",
    "status": r" SHIP  Every suite: 1 ship",
    "verify": r" SHIP  support-bot-regressions v1: no gate failed",
    "waive": r" WAIVED .*2099-03-31",
}
IN_A_FORMAT = {
    "json": r'{\s+"status": "(ship|ok)"',
    "junit": r'<\?xml .*<testsuites [^>]*failures="0"',
    "html": r"<!doctype html>.*verdict ship",
}


@pytest.mark.parametrize("line", COMMANDS)
def test_commands(line, sandbox, webhook, monkeypatch, request):
    scores = [{"name": "helpfulness", "value": 0, "reason": "It should say 5 days"}]
    for _ in range(2):
        given = "refund window?", "24 hours"
        trace = production_trace(sandbox, *given, thread_id="chat-1", feedback_scores=scores)
    captured = {"trace_id": trace} if line.startswith("opik-gate run") else {}
    suite = SeededSuite(sandbox, SUITE, [captured] + [{}] * 11)
    for name, value in {"TRACE": trace, "THREAD": "chat-1", "ITEM": suite.item_ids[0]}.items():
        monkeypatch.setenv(f"{name}_ID", value)
    monkeypatch.setenv("LAST_DAY", "2099-03-31")
    monkeypatch.setenv("BASELINE_ID", suite.run(cost=0))
    monkeypatch.setenv("CANDIDATE_ID", suite.run(cost=0))
    Path("my_app.py").write_text("def answer(question):\n    return 'right'")
    name, *args = shlex.split(os.path.expandvars(line.partition(" > ")[0]))[1:]
    if name == "serve":  # it never returns; the deployment tests run it
        assert typer.main.get_command(app).commands[name].make_context(name, args).params["cron"]
        return
    if name == "nightly":
        request.getfixturevalue("prefect")
    if name != "init":
        write_policy(app="my_app:answer", cost_per_item_max_increase="off")
    run = cli(name, *args)
    assert run.exit_code == (4 if name == "check-judge" else 0)
    format = args[args.index("--format") + 1] if "--format" in args else None
    assert re.match(IN_A_FORMAT[format] if format else PRINTS[name], run.stdout, re.S), run.stdout


@pytest.mark.parametrize("text", [block for block in blocks("yaml") if "\njobs:" not in block])
def test_policies_can_be_pasted_after_what_init_writes(text):
    assert len(parse_policy((policy_text() + text).encode(), "the manual").model_fields_set) > 2


def test_the_policy_table_has_every_key_with_its_default():
    rows = re.findall(
        r"^\| `(\w+)` \| `(.*?)` \|", (ROOT / "docs/reference/policy.md").read_text(), re.M
    )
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


def test_the_systemd_unit_starts_serve():
    [unit] = blocks("ini")
    _, name, *args = shlex.split(re.search("ExecStart=(.*)", unit)[1])
    assert typer.main.get_command(app).commands[name].make_context(name, args).params["cron"]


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


def test_the_workflow_passes_actionlint():
    if not shutil.which("actionlint"):
        pytest.skip("actionlint is not installed")
    [workflow] = [block for block in blocks("yaml") if "\njobs:" in block]
    subprocess.run(["actionlint", "-"], input=workflow, text=True, check=True)


def test_the_ci_recipe_gives_a_verdict_on_a_self_hosted_opik_when_the_application_raises(sandbox):
    [workflow] = [yaml.safe_load(block) for block in blocks("yaml") if "\njobs:" in block]
    job = workflow["jobs"]["gate"]
    SeededSuite(sandbox, SUITE).run()
    write_policy(app="my_app:answer")
    Path("my_app.py").write_text("def answer(question):\n    raise KeyError(question)\n")
    assert "vars.OPIK_URL_OVERRIDE" in job["env"]["OPIK_URL_OVERRIDE"]
    env = {"OPIK_API_KEY": "", "OPIK_WORKSPACE": "default", "GITHUB_STEP_SUMMARY": "summary.md"}
    env["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"
    env["RUNNER_TEMP"], gate = ".", job["steps"][-2]
    assert gate["shell"] == "bash"
    step = subprocess.run(["bash", "-eo", "pipefail", "-c", gate["run"]], env=os.environ | env)
    assert (step.returncode, "HOLD" in Path("summary.md").read_text()) == (1, True)
