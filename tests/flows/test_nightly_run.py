"""A nightly that runs the suites itself."""

import os
import subprocess
from contextlib import chdir
from pathlib import Path

import pytest
from opik_gate.flows.nightly import nightly
from opik_gate.tasks.publish import result_of
from prefect.flow_engine import run_flow
from prefect.states import Scheduled

from opik_gate.sandbox.web import refuse
from tests.helpers import (
    SHOP,
    as_json,
    assert_blocked,
    background,
    checkout_of_the_shop,
    failing,
    git,
    is_alive,
    suite_asking,
    until,
    write_policy,
)
from tests.seed import SeededSuite


def by_suite(night):
    return {result["suite"]["name"]: result for result in night["results"]}


def head(length=8):
    return subprocess.check_output(["git", "rev-parse", "HEAD"], text=True)[:length]


def test_the_digest_tells_drift_from_a_bad_commit(sandbox, night):
    Path("origin").mkdir()
    with chdir("origin"):
        checkout_of_the_shop(run_tags="nightly")
    git("clone", "-q", "origin", "clone"), os.chdir("clone")
    suite_asking(sandbox, "shop")
    good = head()

    tonight, [digest, _] = night("--run", record=False)
    assert "shop: insufficient evidence · NEW · first night" in digest
    assert "1 of 1 item passed" in digest

    Path("model.log").write_text("small")
    tonight, [digest, details] = night("--run", record=False)
    drift = f"the same commit, {good}, and it now fails (models called: big → small)"
    assert (drift in digest, drift[1:] in details.splitlines()[1]) == (True, True)
    assert tonight["results"][0]["recorded"]
    assert as_json("status")["status"] == "hold"

    Path("model.log").unlink()
    assert "ship · recovered" in night("--run")[1][0]

    with chdir("../origin"):
        Path("shop.py").write_text(SHOP.replace('"right"', '"no"'))
        git("commit", "-qam", "second")
    digest = night("--run", "--pull")[1][0]
    assert f"fails since the commits {good}..{head()}" in digest
    assert len(set(Path("imports.log").read_text().split())) == 4


def test_a_suite_that_hangs_or_cannot_start_is_blocked_and_the_others_go_on(sandbox, night):
    own = {
        "a-hangs": {"run_timeout_minutes": 0.3},
        "b-broken": {"app": "missing:answer"},
        "c-fine": {"app": "shop:answer"},
    }
    own["a-hangs"] |= own["c-fine"]
    checkout_of_the_shop(app=None, suites=own)
    hangs, broken = suite_asking(sandbox, "a-hangs", "hang"), suite_asking(sandbox, "b-broken")
    without_app = SeededSuite(sandbox, "d-elsewhere")
    this_commit = {"git_sha": head(40), "git_branch": "main"}
    for suite in (hangs, broken, without_app):
        suite.run(metadata=this_commit), suite.run(metadata=this_commit)
    suite_asking(sandbox, "c-fine")

    results = by_suite(night("--run")[0])
    assert_blocked(results["a-hangs"], "stopped after 0.3 minutes", "run_timeout_minutes")
    assert_blocked(results["b-broken"], "missing:answer cannot be imported")
    assert results["c-fine"]["new_items"][0]["outcome"] == "passed"
    assert results["d-elsewhere"]["status"] == "ship"
    stopped, made = (one.record for one in list(sandbox.store.experiments.values())[6:])
    assert (stopped["status"], made["status"]) == ("cancelled", "completed")
    assert not is_alive(Path("hanging.log").read_text())
    assert as_json("status", "--suite", "a-hangs")["status"] == "needs_review"


@pytest.mark.parametrize("why", ["is on feature", "is behind main", "has changes"])
def test_a_checkout_that_is_not_main_as_it_is_now_is_not_run(sandbox, night, monkeypatch, why):
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2020-01-01T00:00:00Z")
    checkout_of_the_shop()
    main = {"git_sha": "f" * 40, "git_branch": "main"}
    when = {"opik_gate": {"committed_at": 2**31 if why == "is behind main" else 1}}
    suite_asking(sandbox, "shop").run(metadata=main | when)
    if why == "is on feature":
        git("switch", "-qc", "feature")
    if why == "has changes":
        Path("shop.py").write_text(f"{SHOP}# a fix\n")
    [result] = night("--run")[0]["results"]
    assert_blocked(result, f"It was not run: the nightly's checkout {why}")
    assert len(sandbox.store.experiments) == 1


def test_a_policy_with_no_application_never_ships_an_old_run(suite, night):
    suite.run(), suite.run()
    assert_blocked(night("--run")[0], "no application to run", "`app`")


def test_what_an_import_raises_stays_out_of_slack(sandbox, night):
    Path("broken.py").write_text("raise RuntimeError('no account for a customer')")
    write_policy(app="broken:answer"), suite_asking(sandbox, "shop")
    tonight, messages = night("--run")
    assert_blocked(tonight["results"][0], "no account for a customer")
    assert ["cannot be imported" in one and "customer" not in one for one in messages] == [True] * 2


def test_a_night_that_is_stopped_leaves_no_process_behind(sandbox, prefect):
    checkout_of_the_shop(), suite_asking(sandbox, "a", "hang"), suite_asking(sandbox, "b")
    with background("opik-gate", "nightly", "--run") as process:
        until(Path("hanging.log").exists)
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        process.terminate()
        assert process.wait(60) != 0
    assert (len(children), any(map(is_alive, children))) == (2, False)
    assert [one.record["status"] for one in sandbox.store.experiments.values()] == ["cancelled"]


def test_a_pull_that_fails_blocks_the_night_and_shows_no_password(sandbox, night):
    checkout_of_the_shop(), suite_asking(sandbox, "shop")
    git("remote", "add", "origin", f"{sandbox.url}/shop.git".replace("//", "//me:pl4nted@"))
    tonight, [digest] = night("--run", "--pull")
    assert_blocked(tonight, "The checkout was not updated", "git pull --ff-only")
    assert ("pl4nted" in digest, sandbox.store.experiments) == (False, {})


def test_no_retry_pays_twice_for_trials(sandbox, prefect):
    checkout_of_the_shop()
    suite_asking(sandbox, "shop").run()

    def down_once_it_is_run(request, serve):
        ran = any(one.path.endswith("/experiments/finish") for one in sandbox.requests)
        return refuse(503, "down") if ran else serve()

    sandbox.fault = down_once_it_is_run
    state = nightly(run=True, return_state=True)
    assert (state.is_failed(), result_of(state).results[0].status) == (True, "blocked")
    sandbox.fault = None
    prefect.set_flow_run_state(id_ := state.state_details.flow_run_id, Scheduled(), force=True)
    again = run_flow(nightly, prefect.read_flow_run(id_), {"run": True}, return_type="state")
    assert result_of(again).results[0].baseline
    assert len(sandbox.store.experiments) == 2


def test_an_outage_before_the_first_trial_is_retried_in_a_fresh_process(sandbox, night):
    checkout_of_the_shop(), suite_asking(sandbox, "shop")
    down = failing("/experiments", refuse(503, "down"), method="GET")
    sandbox.fault = lambda request, serve: (
        serve() if len(Path("imports.log").read_text().split()) else down(request, serve)
    )
    Path("imports.log").write_text("")
    assert night("--run")[0]["status"] == "insufficient_evidence"
    assert (len(Path("imports.log").read_text().split()), len(sandbox.store.experiments)) == (2, 1)


def test_one_applications_settings_do_not_reach_the_next(sandbox, night):
    Path("first.py").write_text("import os\nos.environ['DB'] = 'first'\nanswer = lambda q: 'right'")
    Path("last.py").write_text("import os\nanswer = lambda q: os.environ.get('DB', 'right')")
    write_policy(app="last:answer", suites={"a": {"app": "first:answer"}})
    for name in "abc":
        suite_asking(sandbox, name)
    results = night("--run")[0]["results"]
    assert [result["new_items"][0]["outcome"] for result in results] == ["passed"] * 3


def test_retrying_an_old_night_does_not_ship_over_a_newer_hold(sandbox, prefect):
    checkout_of_the_shop(cost_per_item_max_increase="off")
    suite_asking(sandbox, "shop").run()
    state = nightly(run=True, return_state=True)
    Path("model.log").write_text("small")
    assert (state.name, as_json("run")["status"]) == ("Ship", "hold")
    prefect.set_flow_run_state(id_ := state.state_details.flow_run_id, Scheduled(), force=True)
    again = run_flow(nightly, prefect.read_flow_run(id_), {"run": True}, return_type="state")
    assert "is out of date" in result_of(again).results[0].review_items[0].why
