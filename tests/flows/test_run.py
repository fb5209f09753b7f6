"""The run flow, called from Python. tests/deployments starts and cancels it through the server."""

from pathlib import Path
from threading import Event

import pytest
from opik_gate.flows.run import run
from opik_gate.tasks.publish import result_of
from prefect.flow_engine import run_flow
from prefect.states import Scheduled

from opik_gate.sandbox.slack import as_read
from tests.helpers import checkout_of_the_shop, suite_asking, task_runs, write_policy
from tests.seed import SeededSuite, evaluators

pytestmark = pytest.mark.usefixtures("prefect")


def test_it_runs_the_suite_in_tasks_and_ends_in_its_verdict(sandbox, prefect, webhook):
    checkout_of_the_shop(), suite_asking(sandbox, "shop")
    assert run(return_state=True).name == "InsufficientEvidence"
    Path("model.log").write_text("small")
    state = run("shop", config=["size=small"], post_to_slack=True, return_state=True)
    result = result_of(state)
    assert (state.name, state.is_failed(), result.recorded) == ("Hold", True, True)
    assert sandbox.store.experiments[result.run.experiment_id].record["metadata"]["size"] == "small"
    assert "HOLD: shop" in as_read(webhook.messages[0])
    steps = {"load policy", "find suite", "prepare: shop", "make run: shop", "verify run: shop"}
    assert task_runs(prefect, state, 6).keys() == steps | {"notify"}
    prefect.set_flow_run_state(id_ := state.state_details.flow_run_id, Scheduled(), force=True)
    again = run_flow(run, prefect.read_flow_run(id_), {"suite": "shop"}, return_type="state")
    assert (again.name, len(sandbox.store.experiments)) == ("Hold", 2)


def test_a_crashs_words_stay_out_of_the_states_message(sandbox):
    Path("bot.py").write_text("def answer(question): raise KeyError(question)")
    write_policy(app="bot:answer"), suite_asking(sandbox, "shop", "a customer's words")
    state = run(return_state=True)
    assert "crashed in every trial" in state.message
    assert ["customer" in text for text in (state.message, result_of(state).reason)] == [
        False,
        True,
    ]


def test_a_miswritten_form_blocks_before_anything_is_run(sandbox):
    checkout_of_the_shop(), suite_asking(sandbox, "shop")
    state = run(config=["small"], return_state=True)
    assert (state.name, "KEY=VALUE" in state.message) == ("Blocked", True)
    assert not sandbox.store.experiments


def test_a_judge_that_hangs_is_stopped_too(sandbox):
    checkout_of_the_shop(run_timeout_minutes=0.3)
    SeededSuite(sandbox, items=[{"data": {"input": "q"}, "evaluators": evaluators("Says right")}])
    over = Event()

    def hang(request, serve):
        if "/chat/" in request.path and sandbox.store.experiments:
            over.wait(120)
        return serve()

    sandbox.fault = hang
    state = run(return_state=True)
    over.set()
    assert "stopped after 0.3 minutes" in state.message
    assert [one.record["status"] for one in sandbox.store.experiments.values()] == ["cancelled"]
