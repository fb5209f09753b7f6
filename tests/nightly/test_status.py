import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.helpers import BIN, SAFETY, as_json, cli, write_policy
from tests.seed import SeededSuite

MARKUP = '<img src="x" onerror="document.title=1">'


@pytest.fixture
def fleet(sandbox):
    write_policy(suites={"untagged": {"run_tags": "main"}})
    suites = {
        n: SeededSuite(sandbox, n, [SAFETY] + [{}] * 11)
        for n in ("fine", MARKUP, "untagged", "young")
    }
    for name in ("fine", MARKUP, "untagged"):
        suites[name].run({5: "F"}, cost=0.00008), suites[name].run({5: "F"}, cost=0.00008)
    first = suites[MARKUP].run({0: "F", 1: "F", 5: "F"}, cost=0.00008)
    suites[MARKUP].run({0: "F", 1: "F", 5: "F"}, cost=0.00008)
    suites[MARKUP].run(metadata={"git_branch": "fix"})
    return sandbox.store.experiments[first].record["created_at"]


def test_every_suites_state_worst_first_with_no_prefect_post_or_write(sandbox, fleet, webhook):
    result = as_json("status")
    assert [(r["suite"]["name"], r["status"], r["counts"]) for r in result["results"]] == [
        ("untagged", "blocked", None),
        (MARKUP, "hold", {"failing": 3, "newly_failing": 2, "failing_safety": 1}),
        ("fine", "ship", {"failing": 1, "newly_failing": 0, "failing_safety": 0}),
    ]
    assert (result["results"][1]["since"][:19], result["listed"][0]["suite"]) == (
        fleet[:19],
        "young",
    )
    command = [sys.executable, "-X", "importtime", BIN / "opik-gate", "status"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert "3 failing (2 newly, 1 safety)" in " ".join(run.stdout.split())
    assert not any(line.endswith(" prefect") for line in run.stderr.splitlines())
    assert (sandbox.writes, webhook.messages) == (0, [])


def test_since_goes_back_through_recorded_verdicts(sandbox, suite):
    write_policy()
    suite.run()
    first = suite.run()
    for _ in range(2):
        as_json("verify", "suite", "--record"), suite.run()
    created = sandbox.store.experiments[first].record["created_at"]
    assert as_json("status")["results"][0]["since"][:19] == created[:19]


def test_both_pages_fit_a_phone_go_dark_stand_alone_and_keep_markup_as_text(fleet, page):
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.set_viewport_size({"width": 390, "height": 800})
    for command in (["status"], ["history", MARKUP]):
        Path("page.html").write_text(cli(*command, "--format", "html").stdout)
        page.emulate_media(color_scheme="dark")
        page.goto(Path("page.html").absolute().as_uri())
        verdict = page.locator("td.hold").first.bounding_box()
        assert 0 <= verdict["x"] < verdict["x"] + verdict["width"] <= 390
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 24, 31)"
        text = page.inner_text("body")
        assert (MARKUP in text, page.locator("script, img").count()) == (True, 0)
        assert "2 regressions; 1 safety item failing; pass rate 91.67% → 75%" in text
    assert ("$0.00008" in text, page.locator("svg polyline").count()) == (True, 3)
    assert verdict["y"] < page.locator("svg").first.bounding_box()["y"]
    assert page.locator(".grid th").evaluate_all(
        "a => a.every(e => e.scrollWidth <= e.clientWidth)"
    )
    assert "&row=" in page.locator(".grid .F a").first.get_attribute("href")
    assert all(url.startswith("file:") for url in fetched)


@pytest.mark.parametrize("command", [["status", "--policy", "gone.yaml"], ["history", "gone"]])
def test_an_error_goes_to_the_terminal_and_into_the_page(command):
    run = cli(*command, "--format", "html")
    assert (run.exit_code, "BLOCKED" in run.stderr) == (5, True)
    assert run.stdout.startswith("<!doctype html>") and "gone" in run.stdout


@pytest.mark.parametrize("made_by", ["run", "sdk"])
@pytest.mark.parametrize(
    ("age", "sha", "status"), [(5, "b", "ship"), (900, "b", "needs_review"), (900, "a", "ship")]
)
def test_a_run_that_is_being_made_is_passed_over_and_a_dead_one_is_not(
    suite, made_by, age, sha, status
):
    write_policy()
    suite.run(), (finished := suite.run(metadata={"git_sha": "a"}))
    how = {"status": "running", "default": "-"} if made_by == "run" else {"outcomes": {0: "-"}}
    suite.run(at=time.time() - age, metadata={"git_sha": sha}, **how)
    [result] = as_json("status", "--wait", 0)["results"]
    assert (result["status"], result["candidate"]["experiment_id"]) == (status, finished)
    assert [run["why"] for run in result["skipped_runs"]] == ["it is still being made"] * (age == 5)
