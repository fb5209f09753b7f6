"""Suites that are run by a real `serve`, and by real workers."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest
from prefect.client.schemas.filters import FlowRunFilter, LogFilter
from prefect.states import Cancelling

from tests.deployments.commands import OFTEN, WORKER, digests, prefect_command
from tests.helpers import (
    SHOP,
    background,
    checkout_of_the_shop,
    cli,
    git,
    is_alive,
    suite_asking,
    until,
)
from tests.seed import production_trace

pytestmark = pytest.mark.slow


def hanging():
    return until(lambda: Path("hanging.log").exists() and Path("hanging.log").read_text())


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


@pytest.mark.usefixtures("no_deployments_left")
def test_from_a_clone_to_scheduled_nights_and_a_run_cancelled_from_the_ui(
    sandbox, webhook, prefect
):
    Path("shop.py").write_text(SHOP), git("init", "-qb", "main")
    git("add", "."), git("commit", "-qm", "first")
    assert cli("init").exit_code == 0
    with Path("opik-release-policy.yaml").open("a") as policy:
        policy.write("app: shop:answer\n")
    Path("shop.py").write_text(f"{SHOP}# patched where it is deployed\n")
    trace = production_trace(sandbox, "refund?", "wrong")
    assert cli("capture", trace, "--assert", 'The response contains "right"').exit_code == 0

    with background("opik-gate", "serve", "--run", "--cron", OFTEN, env=os.environ | {"CI": ""}):
        assert "1 of 1 item passed" in until(lambda: digests(webhook))[0]
        Path("model.log").write_text("small")
        [held, *_] = until(lambda: [one for one in digests(webhook) if "hold · NEW" in one])
        assert "and it now fails (models called: big → small)" in held
        prefect.pause_deployment(prefect.read_deployment_by_name("opik-gate-nightly/nightly").id)

        suite = suite_asking(sandbox, "hangs", "hang")
        deployment = prefect.read_deployment_by_name("opik-gate-run/run")
        run = prefect.create_flow_run_from_deployment(deployment.id, parameters={"suite": "hangs"})
        processes = [application := hanging(), parent_of(application)]
        of_run = LogFilter(flow_run_id={"any_": [run.id]})
        until(lambda: any("Running the suite" in log.message for log in prefect.read_logs(of_run)))
        prefect.set_flow_run_state(run.id, Cancelling())  # as the UI's button does
        until(lambda: not any(map(is_alive, processes)))
        until(lambda: prefect.read_flow_run(run.id).state.is_cancelled())
    made = [one.record for one in sandbox.store.experiments.values()]
    assert {"git_changes", "git_modified"} & made[0]["metadata"].keys() == {"git_changes"}
    assert {run["status"] for run in made if run["dataset_id"] == suite.id} == {"cancelled"}


@pytest.mark.usefixtures("pool")
def test_two_workers_share_a_night_and_one_is_killed(sandbox, webhook, prefect):
    checkout_of_the_shop(suites={"a-hangs": {"run_timeout_minutes": 0.4}, "c-bad": {"app": "x:y"}})
    for name, question in (("a-hangs", "hang"), ("b-fine", "refund?"), ("c-bad", "refund?")):
        suite_asking(sandbox, name, question)
    Path("prefect.yaml").write_text(cli("prefect-yaml", "--run").stdout)
    prefect_command("deploy", "--all")
    nightly = prefect.read_deployment_by_name("opik-gate-nightly/nightly")
    night = prefect.create_flow_run_from_deployment(nightly.id)
    children = FlowRunFilter(parent_flow_run_id={"any_": [night.id]})

    # The first has room only for the nightly, so the second takes the suites.
    with background(*WORKER, "--limit", 1, log="first.log"):
        until(lambda: len(prefect.read_flow_runs(flow_run_filter=children)) == 3)
        with background(*WORKER, "--limit", 1, log="second.log") as second:
            application = hanging()
            for pid in (second.pid, parent_of(application)):
                with suppress(ProcessLookupError):
                    os.killpg(os.getpgid(pid), signal.SIGKILL)
        until(lambda: not is_alive(application))
        with background(*WORKER, "--limit", 2, log="third.log"):
            until(lambda: prefect.read_flow_run(night.id).state.is_final())
    [digest] = digests(webhook)
    assert "a-hangs: blocked · NEW · Its worker stopped answering." in digest
    assert "c-bad: blocked · NEW · The application x:y cannot be imported" in digest
    assert "b-fine: insufficient evidence" in digest
    states = {run.name: run.state.name for run in prefect.read_flow_runs(flow_run_filter=children)}
    assert states == {"run a-hangs": "Crashed", "run b-fine": "Completed", "run c-bad": "Blocked"}
