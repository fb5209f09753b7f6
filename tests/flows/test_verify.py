import os
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta

import pytest
from opik_gate.flows.accept import accept
from opik_gate.flows.capture import capture
from opik_gate.flows.verify import verify as verify_flow
from opik_gate.tasks.publish import NotPassed, result_of
from prefect.blocks.system import Secret
from prefect.client.schemas.filters import ArtifactFilter
from prefect.flow_engine import run_flow

from opik_gate.opik_api.client import ATTEMPTS
from opik_gate.policy.load import load_policy
from opik_gate.reports.json_text import as_data
from opik_gate.sandbox.slack import WEBHOOK_PATH, as_read
from opik_gate.sandbox.web import refuse
from opik_gate.verifying import steps
from opik_gate.verifying.target import VerifyRequest, find_target
from tests.helpers import failing, task_runs, until, verify, write_policy
from tests.seed import production_trace

pytestmark = pytest.mark.usefixtures("prefect")


@pytest.mark.parametrize(
    ("outcomes", "policy", "name"),
    [
        ({}, {}, "Ship"),
        ({0: "F"}, {}, "Hold"),
        ({0: "U"}, {}, "NeedsReview"),
        ({}, {"min_items": 99}, "InsufficientEvidence"),
        ({0: "-"}, {}, "Blocked"),
    ],
)
def test_the_flow_agrees_with_the_command_and_only_ship_completes(
    prefect, suite, outcomes, policy, name
):
    suite.run(), suite.run(outcomes)
    from_command = verify(**policy)
    state = verify_flow(" suite\n", return_state=True)
    assert as_data(result_of(state)) == from_command
    assert (state.name, state.is_completed()) == (name, name == "Ship")
    run_id = state.state_details.flow_run_id
    assert prefect.read_flow_run(run_id).name == "verify suite"
    [artifact] = prefect.read_artifacts(
        artifact_filter=ArtifactFilter(flow_run_id={"any_": [run_id]})
    )
    assert (artifact.key, artifact.type) == (None, "markdown")
    assert from_command["status"].replace("_", " ").upper() in artifact.data


def test_a_pipeline_that_calls_it_is_gated_and_automations_hear_of_it(prefect, suite):
    suite.run(), suite.run({0: "F"})
    with pytest.raises(NotPassed) as error:
        verify_flow("suite", record=True)
    assert (error.value.result.status, error.value.result.recorded) == ("hold", True)

    def events():
        since = (datetime.now(UTC) - timedelta(minutes=5)).isoformat()
        query = {
            "filter": {"event": {"name": ["opik-gate.verdict.hold"]}, "occurred": {"since": since}}
        }
        found = prefect.request("POST", "/events/filter", json=query).json()["events"]
        return [event for event in found if suite.id in event["payload"]["compare_url"]]

    assert until(events)[0]["payload"]["failed"] == ["regressions", "pass_rate", "judge"]


def test_an_outage_longer_than_the_clients_patience_and_a_429_are_survived(sandbox, prefect, suite):
    suite.run(), suite.run()
    write_policy()
    outage = failing("/datasets/retrieve", refuse(503, "down"), times=ATTEMPTS + 1)
    limit = failing("/spans", refuse(429, "slow down", **{"RateLimit-Reset": "1"}), times=1)
    sandbox.fault = lambda request, serve: outage(request, lambda: limit(request, serve))
    state = verify_flow("suite", record=True, return_state=True)
    assert state.name == "Ship"
    assert {name: run.run_count for name, run in task_runs(prefect, state, 7).items()} == {
        "load policy": 1,
        "find suite": 2,
        "resolve runs: suite": 1,
        "wait out lag: suite": 1,
        "read items: suite": 1,
        "evaluate criteria: suite": 1,
        "record: suite": 1,
    }


def test_a_blocker_is_not_retried(sandbox, prefect):
    state = verify_flow("missing", return_state=True)
    assert "no test suite" in state.message
    assert task_runs(prefect, state, 2)["find suite"].run_count == 1
    assert sum(request.path.endswith("/datasets/retrieve") for request in sandbox.requests) == 1


def test_secrets_come_from_blocks_at_run_time(sandbox, suite):
    suite.run(), suite.run({0: "F"})
    sandbox.store.api_key = "key-from-a-block"
    blocks = {"opik-api-key": "key-from-a-block", "slack-webhook-url": sandbox.url + WEBHOOK_PATH}
    for name, value in blocks.items():
        Secret(value=value).save(name, overwrite=True)
    try:
        assert verify_flow("suite", post_to_slack=True, return_state=True).name == "Hold"
    finally:
        for name in blocks:
            Secret.delete(name)
    assert "HOLD" in as_read(sandbox.slack.messages[0])
    assert "OPIK_API_KEY" not in os.environ


def test_a_flow_that_ends_leaves_a_running_flow_its_secrets(monkeypatch):
    from opik_gate.tasks.secrets import secrets_from_blocks

    monkeypatch.delenv("OPIK_API_KEY", raising=False)
    Secret(value="shared").save("opik-api-key", overwrite=True)
    first, second = secrets_from_blocks(), secrets_from_blocks()
    first.__enter__()
    Secret.delete("opik-api-key")
    with second:
        first.__exit__(None, None, None)
        assert os.environ["OPIK_API_KEY"] == "shared"
    assert "OPIK_API_KEY" not in os.environ


@pytest.mark.parametrize("flow", ["capture", "verify"])
def test_opiks_error_reporting_is_off_before_a_worker_imports_it(flow):
    # The import of opik is stopped, so that a failure of this test reports nothing either.
    script = f"""
import os, sys
def watch(event, args):
    if event == "import" and args[0] == "opik":
        os._exit(7 if os.environ.get("OPIK_SENTRY_ENABLE") == "false" else 1)
sys.addaudithook(watch)
import opik_gate.flows.{flow}
"""
    env = {name: value for name, value in os.environ.items() if "SENTRY" not in name}
    assert subprocess.run([sys.executable, "-c", script], env=env).returncode == 7


def test_the_capture_and_accept_flows(sandbox, prefect, suite):
    trace = production_trace(sandbox, "refund?", "24 hours")
    sandbox.fault = failing("/datasets/items", refuse(503, "down"), ATTEMPTS, "PUT")
    state = capture(trace, assertions=["Says 5 days"], no_proof=True, return_state=True)
    assert (state.name, result_of(state).item.source_trace_id) == ("Captured", trace)
    assert task_runs(prefect, state, 5)["store"].run_count == 2
    assert capture(trace, return_state=True).name == "Exists"
    selected = capture(since="1h", project="support-bot", return_state=True)
    assert [one.trace_id for one in result_of(selected).results] == [trace]
    assert capture("?", return_state=True).is_failed()
    assert accept(suite.run(), "on purpose", return_state=True).name == "Accepted"
    assert accept("nonsense", "on purpose", return_state=True).name == "Blocked"


def test_each_task_does_what_it_is_named(sandbox, suite):
    def reads(step, *args):
        sandbox.requests.clear()
        return step(target, *args), {
            request.path.rpartition("/")[2] for request in sandbox.requests
        }

    _, baseline, candidate = (
        suite.run(),
        suite.run({0: "F"}),
        suite.run({0: "F"}, at=time.time() - 200),
    )
    target = find_target(VerifyRequest("suite"), load_policy())
    runs, paths = reads(steps.resolve_runs)
    assert (runs.choice.baseline.id, runs.choice.candidate.id) == (baseline, candidate)
    assert paths == {"experiments"}
    assert reads(steps.wait_out_lag, runs)[1] == {"traces"}
    evidence, paths = reads(steps.read_items, runs)
    assert paths == {"retrieve", "items", "spans"}
    assert reads(steps.evaluate_criteria, evidence)[1] == set()


def test_a_blank_policy_in_the_form_means_the_deployments(prefect, suite):
    suite.run(), suite.run(ms=1200)
    policy = write_policy(latency_p90_max_increase="10%").rename("elsewhere.yaml").absolute()
    deployment = verify_flow.to_deployment("strict", parameters={"policy": str(policy)}).apply()
    run = prefect.create_flow_run_from_deployment(
        deployment, parameters={"suite": "suite", "policy": ""}
    )
    state = run_flow(verify_flow, run, run.parameters, return_type="state")
    prefect.delete_deployment(deployment)
    assert (state.name, result_of(state).policy.path) == ("Hold", str(policy))


@pytest.mark.parametrize(("times", "second"), [(ATTEMPTS, "captured"), (10**9, "blocked")])
def test_an_outage_in_a_batch_is_retried_and_then_costs_only_its_own_case(sandbox, times, second):
    traces = [production_trace(sandbox, f"question {n}", "wrong") for n in range(2)]
    sandbox.fault = failing(f"/traces/{traces[1]}", refuse(503, "down"), times)
    state = capture("\n".join(traces), expected_output="right", return_state=True)
    assert [one.status for one in result_of(state).results] == ["captured", second]
