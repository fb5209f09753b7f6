"""Real `serve`, `prefect deploy` and worker processes, against a real Prefect server."""

import os
import re
import signal
from contextlib import chdir
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import pytest
from prefect.client.schemas.filters import FlowRunFilter, LogFilter

from tests.deployments.commands import OFTEN, WORKER, digests, prefect_command
from tests.helpers import (
    ROOT,
    as_json,
    assert_blocked,
    background,
    cli,
    git,
    until,
    write_policy,
)


@pytest.fixture
def held(suite, webhook):
    """A hold that only the intended policy file gives."""
    suite.run(), suite.run(ms=1200)
    # The user's own modules must not shadow ours.
    Path("flows").mkdir(), Path("flows/__init__.py").write_text("raise SystemExit")
    Path("tasks.py").write_text("raise SystemExit")
    return write_policy(latency_p90_max_increase="10%")


def server_of(serve):
    children = Path(f"/proc/{serve.pid}/task/{serve.pid}/children").read_text().split()
    return next(
        (int(pid) for pid in children if b"server" in Path(f"/proc/{pid}/cmdline").read_bytes()),
        None,
    )


def logs_of(prefect, run):
    return [log.message for log in prefect.read_logs(LogFilter(flow_run_id={"any_": [run.id]}))]


def test_prefect_yaml_is_the_list_of_deployments():
    assert cli("prefect-yaml").stdout == (ROOT / "prefect.yaml").read_text()
    assert "record: true" in cli("prefect-yaml").stdout
    assert "record: false" in cli("prefect-yaml", "--no-record").stdout


@pytest.mark.slow
def test_serve_starts_its_own_server_and_the_schedule_survives_a_restart(
    sandbox, held, webhook, tmp_path
):
    env = os.environ | {"PREFECT_HOME": str(tmp_path / "home")}
    for log, change in (("first.log", "NEW"), ("second.log", "no new run")):
        webhook.messages.clear()
        with background(
            "opik-gate", "serve", "--cron", OFTEN, "--port", 0, env=env, log=log
        ) as serve:
            digest = until(lambda: digests(webhook))[0]
            assert "hold · " in digest and "p90 latency" in digest
            assert change in digest
            ui = re.search(r"Prefect UI: (http://127\.0\.0\.1:\d+)", Path(log).read_text())[1]
            foreign = httpx.get(f"{ui}/api/health", headers={"Origin": "http://site.example"})
            assert "access-control-allow-origin" not in foreign.headers

            def settled(ui=ui):
                runs = httpx.post(f"{ui}/api/flow_runs/filter").json()
                return all(run["state_type"] not in ("RUNNING", "PENDING") for run in runs)

            until(settled)
            if log == "second.log":  # it must not run on without its server
                os.kill(server_of(serve), signal.SIGKILL)
                assert serve.wait(60) == 5
        assert sandbox.writes == 2  # the hold and its mark, each written once
        with pytest.raises(httpx.ConnectError):
            httpx.get(ui)


@pytest.mark.slow
@pytest.mark.usefixtures("pool")
def test_a_worker_finds_its_policy_and_switching_leaves_one_schedule(held, webhook, prefect):
    def nightly():
        deployment = prefect.read_deployment_by_name("opik-gate-nightly/nightly")
        live = [one.schedule.cron for one in deployment.schedules if one.active]
        return deployment.work_pool_name, not deployment.paused and live

    def a_night_says(words):
        deployment = prefect.read_deployment_by_name("opik-gate-nightly/nightly")
        state = {"type": {"any_": ["PENDING", "RUNNING"]}}
        under_way = FlowRunFilter(deployment_id={"any_": [deployment.id]}, state=state)
        until(lambda: not prefect.read_flow_runs(flow_run_filter=under_way))
        prefect.create_flow_run_from_deployment(deployment.id)
        return until(lambda: [digest for digest in digests(webhook) if words in digest])

    Path("prefect.yaml").write_text(cli("prefect-yaml").stdout)
    prefect_command("deploy", "--all")
    assert len(prefect.read_deployments()) == 5
    Path("elsewhere").mkdir(), Path("repository").mkdir()
    with background(*WORKER, cwd="elsewhere"):
        assert a_night_says("p90 latency")
        held.rename("moved.yaml")
        assert a_night_says("will not assume defaults")
        with chdir("repository"):
            write_policy(min_items=99)
            git("init", "-qb", "main"), git("add", "."), git("commit", "-qm", "policy")
            from_git = cli("prefect-yaml", "--git", Path.cwd().as_uri()).stdout
        Path("prefect.yaml").write_text(from_git)
        prefect_command("deploy", "--all")
        assert a_night_says("insufficient evidence")
    assert nightly() == ("opik-gate", ["0 3 * * *"])

    def on_the_pool(name, entrypoint):
        flow = prefect.create_flow_from_name(name)
        return prefect.create_deployment(
            flow, name, entrypoint=entrypoint, work_pool_name="opik-gate"
        )

    on_the_pool("verify", "opik_gate.flows.verify.verify")  # as 0.1.0 named it
    someone_elses = on_the_pool("nightly", "etl.py:nightly")
    with background("opik-gate", "serve", "--cron", "0 4 * * *"):
        until(lambda: "Prefect UI" in Path("process.log").read_text())
        until(lambda: len([d for d in prefect.read_deployments() if not d.work_pool_name]) == 5)
    assert [d.id for d in prefect.read_deployments() if d.work_pool_name] == [someone_elses]
    prefect.delete_deployment(someone_elses)
    assert nightly() == (None, ["0 4 * * *"])
    prefect_command("deploy", "--all")
    assert (nightly(), len(prefect.read_deployments())) == (("opik-gate", ["0 3 * * *"]), 5)


@pytest.mark.usefixtures("no_deployments_left")
def test_late_runs_collapse_into_one(held, webhook, prefect):
    from opik_gate.flows.nightly import nightly

    deployment = nightly.to_deployment("nightly", cron="* * * * * */2").apply()
    of_deployment = FlowRunFilter(deployment_id={"any_": [deployment]})

    def due():
        cutoff = datetime.now(UTC) - timedelta(seconds=1)
        runs = prefect.read_flow_runs(flow_run_filter=of_deployment)
        return (
            len(late := [run for run in runs if run.expected_start_time < cutoff]) >= 3 and late[:3]
        )

    from prefect.flow_engine import run_flow

    names = [run_flow(nightly, run, return_type="state").name for run in until(due)]
    assert (names, len(digests(webhook))) == (["Reported", "Skipped", "Skipped"], 1)


@pytest.mark.usefixtures("no_deployments_left")
def test_a_person_runs_verify_from_the_prefect_ui(held, prefect, prefect_server, page, tmp_path):
    env = os.environ | {"PREFECT_API_URL": prefect_server.api_url.replace("//", "//me:pl4nted@")}
    with background("opik-gate", "serve", env=env):
        until(lambda: len(prefect.read_deployments()) == 5)
        deployment = prefect.read_deployment_by_name("opik-gate-verify/verify")
        page.goto(f"{prefect_server.url}/deployments/deployment/{deployment.id}/run")
        page.get_by_text("The test suite's name.").wait_for()
        page.screenshot(path=tmp_path / "form.png", full_page=True)
        page.locator("textarea").first.fill("suite")
        page.get_by_role("button", name="Submit").click()
        of_deployment = FlowRunFilter(
            deployment_id={"any_": [deployment.id]}, state={"name": {"any_": ["Hold"]}}
        )
        [run] = until(lambda: prefect.read_flow_runs(flow_run_filter=of_deployment))
        until(lambda: any("Finished in state" in log for log in logs_of(prefect, run)))
    assert "pl4nted" not in Path("process.log").read_text()
    said = " ".join([*logs_of(prefect, run), Path("process.log").read_text()])
    assert "HOLD: suite v1: latency failed. Next: Look at why" in said
    assert not re.search("Traceback|unexpected exception", said)
    assert "Args:" not in deployment.description
    page.goto(f"{prefect_server.url}/runs/flow-run/{run.id}")
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("HOLD: suite v1: latency failed").first.click()
    latency = page.get_by_role("row").filter(has_text="latency")
    assert "1,000 ms → 1,200 ms" in latency.inner_text()
    page.screenshot(path=tmp_path / "verdict.png")


def test_a_wrong_schedule_port_or_server_is_a_clear_error(sandbox):
    assert "is not a schedule" in cli("serve", "--cron", "nightly").stdout
    assert "is not a schedule" in cli("serve", "--timezone", "Mars/Olympus").stdout
    assert "--port" in cli("serve", "--port", sandbox.server_port).stdout
    from prefect.settings import PREFECT_API_URL, temporary_settings

    with temporary_settings({PREFECT_API_URL: f"{sandbox.url}/not-prefect"}):
        assert_blocked(as_json("nightly"), "Prefect is unreachable", "PREFECT_API_URL")


def test_serve_takes_its_server_along_when_it_is_stopped_while_starting(tmp_path):
    env = os.environ | {"PREFECT_HOME": str(tmp_path / "home")}
    with background("opik-gate", "serve", "--port", 0, env=env) as serve:
        server = until(lambda: server_of(serve))
        serve.terminate()
        serve.wait(60)
        assert not Path(f"/proc/{server}").exists()


@pytest.mark.parametrize("wrong", ["OPIK_URL_OVERRIDE", "SLACK_WEBHOOK_URL"])
def test_serve_refuses_to_start_with_a_wrong_address(sandbox, prefect, wrong):
    run = cli("serve", **{wrong: f"{sandbox.url}/slack/wrong"})
    assert (run.exit_code, prefect.read_deployments()) == (5, [])
    assert f"{wrong.split('_')[0].title()}: " in run.stdout
