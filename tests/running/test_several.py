"""`run A B` and `run --all`."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.helpers import as_json, assert_blocked, checkout_of_the_shop, cli, suite_asking
from tests.seed import SeededSuite


@pytest.fixture(autouse=True)
def suites(sandbox):
    Path("steady.py").write_text("answer = lambda question: 'right'")
    apps = {"billing": {"app": "steady:answer"}, "orders": {"app": "shop:answer"}}
    checkout_of_the_shop(app=None, suites=apps, cost_per_item_max_increase="off")
    suite_asking(sandbox, "billing"), suite_asking(sandbox, "orders")
    SeededSuite(sandbox, "elsewhere")


def test_one_report_with_the_worst_exit_code(sandbox):
    made = as_json("run", "--all", "--no-verify")
    assert (made["status"], [one["suite"] for one in made["listed"]]) == ("done", ["elsewhere"])
    Path("model.log").write_text("small")
    report = cli("run", "billing", "orders", "BILLING", "--format", "markdown")
    assert (report.exit_code, len(sandbox.store.experiments)) == (1, 4)
    assert "HOLD: Release: 1 hold, 1 ship" in report.stdout
    assert "### orders: Regressions (1)" in report.stdout
    run = cli("run", "billing", "elsewhere", "--format", "junit")
    root = ElementTree.fromstring(run.stdout)
    assert [suite.get("name") for suite in root] == ["elsewhere", "billing"]
    assert (run.exit_code, root.get("errors"), root.get("failures")) == (5, "1", "0")


def test_what_is_misspelt_or_may_be_someone_elses_blocks_before_any_run(sandbox):
    assert_blocked(as_json("run", "billing", "odrers"), "no test suite named", "'orders'")
    suite_asking(sandbox, "theirs", project="search")
    assert_blocked(as_json("run", "--all", "--app", "shop:answer"), "2 projects", "--all-projects")
    assert_blocked(as_json("run", "--all", "--project", "search"), "No suite has an application")
    for args in (["--all", "billing"], ["--all", "--only", "x"], ["a", "b", "--must-pass", "x"]):
        assert cli("run", *args).exit_code == 2
    assert not sandbox.store.experiments
