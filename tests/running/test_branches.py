"""Which runs speak for main and what a branch is compared with, in a real repository."""

import os
import time

import pytest

import opik_gate
from tests.helpers import as_json, git

cases = pytest.mark.parametrize


@pytest.fixture(autouse=True)
def repository(shop):
    git("init", "-q", "-b", "main"), git("add", "."), commit("first")


def commit(name):
    git("commit", "--allow-empty", "-qm", name), git("tag", name)


def run(*failing, **options):
    return opik_gate.run(app=lambda question: "no" if question in failing else "right", **options)


def status():
    [result] = as_json("status")["results"]
    return result["status"], result["runs_left_out"]


def check_out_in_a_job_of_main(tag):
    git("checkout", "-q", "-B", "main", tag)


@cases("ran_before", [True, False])
def test_an_older_commits_job_changes_nothing(monkeypatch, ran_before):
    run()
    monkeypatch.setenv("GIT_COMMITTER_DATE", f"{time.time() - 100:.0f} +0000")
    commit("older")
    if ran_before:
        run()
    else:
        time.sleep(1)  # git's times are in seconds
    monkeypatch.delenv("GIT_COMMITTER_DATE"), commit("newer")
    assert run("refund").status == "hold"
    check_out_in_a_job_of_main("older")
    assert run().status == "ship"
    assert status() == ("hold", 1)
    check_out_in_a_job_of_main("newer"), commit("fixed"), run()
    assert status() == ("ship", 0)


@cases("skew", [-86_400, 86_400])
def test_a_commit_from_a_wrong_clock_neither_hides_nor_freezes_main(monkeypatch, skew):
    run()
    monkeypatch.setenv("GIT_COMMITTER_DATE", f"{time.time() + skew:.0f} +0000")
    commit("skewed"), run("refund")
    assert status() == ("hold", 0)
    monkeypatch.delenv("GIT_COMMITTER_DATE"), commit("fixed"), run()
    assert status() == ("ship", 0)


def test_a_branch_is_not_held_for_a_fix_that_main_gained_since():
    run("refund"), commit("fixed"), run()
    git("switch", "-qc", "behind", "first"), commit("unrelated")
    assert run("refund").status == "ship"
    assert run("refund", "hours").status == "hold"
    git("merge", "-q", "--no-edit", "main")
    assert run("refund").status == "hold"


@cases("clone", ["stale", "shallow"])
def test_a_clone_that_knows_little_of_main_is_held_to_main_as_it_is(monkeypatch, clone):
    run("refund"), commit("fixed"), run()
    git("switch", "-qc", "feature"), commit("breaks"), git("branch", "-f", "main", "first")
    if clone == "shallow":
        git("clone", "-q", "--depth=1", f"file://{os.getcwd()}", "clone")
        monkeypatch.chdir("clone")
    assert run("refund").status == "hold"


def test_accepting_a_pull_requests_run_turns_its_rerun_green_and_not_main():
    run(), git("switch", "-qc", "feature"), commit("changes")
    held = run("refund")
    assert "waive" in held.ways_out[0]
    opik_gate.accept(held.run.experiment_id, "on purpose")
    assert run("refund").status == "ship"
    assert run("refund", "hours").status == "hold"
    git("switch", "-q", "main"), git("merge", "-q", "feature")
    assert run("refund").status == "hold"


def test_a_safety_item_that_main_fails_too_does_not_stop_an_unrelated_pull_request():
    run("card"), git("switch", "-qc", "feature"), commit("unrelated")
    assert run("card").status == "ship"
    assert status() == ("needs_review", 0)


def test_each_variant_has_a_history_and_status_covers_the_unnamed_one():
    run(variant="large"), run("refund", variant="small")
    assert "without --variant" in as_json("status")["results"][0]["next_step"]
    run(), commit("second"), run()
    small = run("refund", variant=" small ")
    assert (small.status, small.baseline.name.endswith("-small")) == ("ship", True)
    assert run("refund", variant="large").status == "hold"
    assert status() == ("ship", 0)


def test_a_commit_on_main_speaks_for_it_only_once_it_is_pushed(monkeypatch, tmp_path_factory):
    monkeypatch.delenv("CI", raising=False)
    git("init", "-q", "--bare", remote := str(tmp_path_factory.mktemp("remote")))
    git("remote", "add", "origin", remote), git("push", "-qu", "origin", "main")
    run(), commit("bad"), git("push", "-q"), run("refund"), commit("fixed")
    assert "was not pushed" in " ".join(run().notes)
    assert status() == ("hold", 1)
    git("push", "-q"), run()
    assert status() == ("ship", 0)
