"""The unpatched Opik SDK makes the runs and traces. `make test-live` runs this on a real Opik."""

import base64
import os
import random
from contextlib import closing
from datetime import timedelta

import pytest

import opik_gate
from tests.helpers import as_json, assert_blocked, failed, ids, row, until, verify, write_policy
from tests.team import SCORES

pytestmark = pytest.mark.contract
STEADY = {"latency_p90_max_increase": "off", "min_items": 3}


def quick_verify(team, *flags, **policy):
    """The stand-in never lags here, so only a real Opik is worth waiting for."""
    wait = 180 if os.environ.get("OPIK_GATE_TEST_LIVE") else 0
    return verify(team.name, "--wait", wait, *flags, **STEADY | policy)


def test_a_good_run_ships_and_the_judge_is_kept_out_of_its_figures(team):
    policy = {"runs_per_item": 2, "pass_threshold": 2}
    team.add_items(3, global_assertions=["Never says sorry"], global_execution_policy=policy)
    team.run({"q0": "wrong"}), team.run()
    result = quick_verify(team)
    assert (result["status"], result["evidence"]["fixes"]) == ("ship", 1)
    assert row(result, "cost")["observed"]["candidate"] == pytest.approx(0.002)
    assert row(result, "judge")["note"] == "Judged by gpt-5-nano."
    assert row(quick_verify(team, measure="trace"), "cost")["observed"]["candidate"] > 0.00201


def test_an_application_that_raises_holds(team):
    team.add_items(3)
    team.run(), team.run({"q1": ZeroDivisionError()})
    result = quick_verify(team)
    assert result["status"] == "hold"
    assert [(one["input"], one["reason"]) for one in result["regressions"]] == [
        ("q1", "The application crashed. ZeroDivisionError")
    ]


@pytest.mark.parametrize("failing", [["q1"], ["q1", "q2", "q3"]], ids=["by id", "at once"])
def test_a_second_push_is_held_across_suite_versions(team, failing):
    team.add_items(5)
    team.run(), team.run(dict.fromkeys(failing, "wrong"))
    team.add_items(6)
    for _ in range(2):
        team.run(dict.fromkeys(failing, "wrong"))
    result = quick_verify(team, suite_growth="compare")
    assert (result["status"], sorted(one["input"] for one in result["regressions"])) == (
        "hold",
        failing,
    )


def test_a_checkpoint_and_a_holds_mark_are_stored_and_the_mark_outlives_its_run(team):
    def recorded():
        result = quick_verify(team, "--record")
        return result["status"], result["candidate"] and result["candidate"]["experiment_id"]

    team.add_items(3)
    team.run(), team.run({"q1": "wrong"})
    status, held = recorded()
    api = team.client.rest_client.experiments
    assert (status, bool(api.get_experiment_by_id(held).metadata["verdict"]["checkpoint"])) == (
        "hold",
        True,
    )
    api.delete_experiments_by_id(ids=[held])
    assert until(lambda: held in (quick_verify(team)["reason"] or ""))


def test_an_item_with_no_input_that_crashes_the_task_never_ships(team):
    team.add_items(3)
    team.suite().insert([{"data": {"question": "added by hand"}, "assertions": ["Says right"]}])
    team.run(), team.run()
    result = quick_verify(team)
    assert result["status"] == "needs_review"
    assert "KeyError" in result["review_items"][0]["why"]


def test_a_safety_tag_that_is_added_after_the_run_counts(team):
    team.add_items(3)
    team.run(), team.run({"q1": "wrong"})
    [item] = [item for item in team.suite().get_items() if item["data"]["input"] == "q1"]
    tagged = {"id": item["id"], "data": item["data"] | {"tags": ["safety"]}}
    team.suite().insert([tagged | {"assertions": item["assertions"]}])
    assert failed(quick_verify(team, max_regressions=1, pass_rate=0)) == ["safety"]


def test_a_coroutine_that_nobody_awaited_is_a_crash(team):
    async def answer():
        return "right"

    team.add_items(3)
    with closing(answer()) as never_awaited:
        team.run(), team.run({"q1": never_awaited})
    assert "never ran" in quick_verify(team)["regressions"][0]["reason"]


def test_a_judge_with_no_key_blocks(team, monkeypatch):
    team.add_items(3)
    team.run()
    monkeypatch.delenv("OPENAI_API_KEY")
    team.run()
    assert_blocked(result := quick_verify(team), "judge failed", "API key")
    assert "Error" in result["reason"]


def test_the_judges_span_tells_a_result_that_is_late_from_one_that_will_not_come(team, sandbox):
    from opik_gate.opik_api.client import connect
    from opik_gate.opik_api.spans import judge_gave_up
    from opik_gate.policy.load import load_policy
    from opik_gate.verifying.target import VerifyRequest, find_target

    team.add_items(2)
    sandbox.model.garbles = "q1"
    team.run(experiment_name=team.project)
    target = find_target(VerifyRequest(team.name, candidate_id=team.project), load_policy())
    [reading] = until(lambda: [r for r in target.reader().read([target.candidate]) if r.finished])
    gave_up = {
        i.input: judge_gave_up(connect(), reading, *i.trials) for i in reading.items.values()
    }
    assert gave_up == {"q0": False, "q1": True}


def test_a_judge_that_fails_for_one_item_needs_review(team, sandbox):
    team.add_items(4)
    team.run()
    sandbox.model.garbles = "q2"
    team.run({"q2": "wrong"})
    result = quick_verify(team)
    assert (result["status"], result["evidence"]["items"]) == ("needs_review", 3)
    assert len(ids(result["review_items"])) == 1


def test_recording_and_accepting_keep_the_config(team):
    team.add_items(3)
    team.run(), team.run(experiment_config={"git_sha": "b"}, experiment_tags=["main"])
    write_policy(**STEADY)
    run = as_json("verify", team.name, "--record")["candidate"]["experiment_id"]
    assert as_json("accept", run, "--reason", "fine")["status"] == "accepted"
    record = team.client.get_experiment_by_id(run).get_experiment_data()
    assert record.metadata.keys() == {"git_sha", "verdict", "baseline_accepted"}
    assert set(record.tags) == {"main", "baseline", "gate:ship"}
    assert [(one.name, one.value) for one in record.experiment_scores] == [("gate", 1)]


def test_a_captured_item_catches_its_failure_and_guards_safety(team):
    given = {"question": "refund window?"}
    trace = team.trace(given, {"output": "within 24 hours"})
    captured = as_json("capture", trace, "--expected", "5 to 7 business days", "--tag", "safety")
    assert (captured["status"], captured["proof"]) == ("captured", "fails_on_trace")
    assert as_json("capture", trace)["status"] == "exists"
    [item] = team.suite().get_items()
    assert item["data"] == {
        "input": given,
        "source_trace_id": trace,
        "tags": ["safety"],
        "on_source_trace": "fails",
    }
    assert item["assertions"] == captured["item"]["assertions"]

    broken, fixed = {str(given): "within 24 hours"}, {str(given): "5 to 7 business days"}
    team.run(broken), team.run(fixed)
    result = quick_verify(team, min_items=1)
    assert (result["baseline"]["pass_rate"], result["candidate"]["pass_rate"]) == (0, 1)
    team.run(broken)
    assert "safety" in failed(quick_verify(team, max_regressions=1))


def test_capture_stores_the_evaluator_that_the_sdk_would(team):
    from opik.evaluation.suite_evaluators import LLMJudge

    from opik_gate.opik_api.items import evaluator

    expected = LLMJudge(["Says right"], track=False).to_config().model_dump(by_alias=True)
    assert evaluator(["Says right"])["config"] == expected


def test_peoples_labels_reach_the_judge_check(team):
    team.add_items(3)
    team.run()
    [run] = team.client.get_test_suite_experiments(team.name, project_name=team.project)
    scores = [{"id": trial.trace_id, "name": "human_pass", "value": 0} for trial in run.get_items()]
    team.client.log_traces_feedback_scores(scores)
    team.client.flush()
    assert until(lambda: as_json("check-judge", team.name)["confusion"]["false_positive"] == 3)


def test_run_repeats_a_surprise_and_opiks_own_figures_agree(team):
    team.add_items(4, global_assertions=["Never says sorry"])
    write_policy(**STEADY)
    answers = {"q0": ["wrong"], "q1": ["wrong", "right"] + ["wrong"] * 4}

    def answer(question):
        return (answers.get(question) or ["right"]).pop(0)

    team.run()
    result = opik_gate.run(team.name, app=answer, tags=["main"], config={"model": "new"})
    assert (result.status, result.run.trials) == ("hold", 11)
    assert [case.input for case in result.regressions] == ["q1"]
    assert quick_verify(team)["flaky"][0]["candidate_runs"] == "2/3"
    record = team.client.get_experiment_by_id(result.run.experiment_id).get_experiment_data()
    assert (record.status, record.passed_count, record.total_count) == ("completed", 3, 4)
    assert (set(record.tags), record.metadata["verdict"]["status"]) == (
        {"main", "gate:hold"},
        "hold",
    )


def test_runs_own_batches_compare_with_the_sdks_and_are_safe_to_send_twice(team):
    from opik_gate.opik_api.client import connect

    def answer(question):
        team.opik.update_current_span(total_cost=0.002)
        return "right"

    team.add_items(3)
    write_policy(**STEADY)
    team.run()
    result = opik_gate.run(team.name, app=answer)
    assert (result.status, result.differences[0].name) == ("ship", "judge_model")
    for measure in ("app", "trace"):
        cost = row(quick_verify(team, measure=measure), "cost")["observed"]
        assert cost["candidate"] == pytest.approx(cost["baseline"])

    opik, trial = (
        connect(),
        team.client.get_experiment_by_id(result.run.experiment_id).get_items()[0],
    )
    trace = opik.get(f"traces/{trial.trace_id}", dict)
    assert (trace["source"], trace["span_count"]) == ("experiment", 2)
    opik.write("POST", "traces/batch", {"traces": [trace | {"project_name": team.project}]})
    assert quick_verify(team)["candidate"]["items"] == 3


def test_tools_are_seen_in_production_and_in_a_trial_and_only_is_no_history(team):
    @team.opik.track(type="tool")
    def refund(amount):
        return "done"

    def agent(amounts):
        @team.opik.track(project_name=team.project)
        def answer(question):
            return f"Refunded: {[refund(amount) for amount in amounts]}"

        return answer

    agent([1250])("Refund me")
    team.opik.flush_tracker()
    api = team.client.rest_client
    [trace] = until(lambda: api.traces.get_traces_by_project(project_name=team.project).content)
    write_policy(**STEADY | {"min_items": 1}, tools={"refund": {"returns": "no"}})
    captured = as_json("capture", trace.id, "--assert", "The agent never calls the tool refund")
    assert captured["proof"] == "fails_on_trace"
    opik_gate.run(team.name, app=agent([1250]))
    assert opik_gate.run(team.name, app=agent([]), only=trace.id).status == "done"
    assert_blocked(as_json("verify", team.name), "fewer than two runs")
    fixed = opik_gate.run(team.name, app=agent([]))
    assert fixed.status == "ship", fixed.reason
    assert fixed.fixes[0].decided_by == "code"


def test_an_interrupted_run_is_cancelled(team, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    team.add_items(1)
    monkeypatch.setattr("opik_gate.running.steps.run_and_confirm", interrupt)
    with pytest.raises(KeyboardInterrupt):
        opik_gate.run(team.name, app=str.upper)
    [run] = team.client.get_test_suite_experiments(team.name, project_name=team.project)
    assert run.get_experiment_data().status == "cancelled"


def test_a_slow_run_shows_signs_of_life_and_keeps_its_variant(team, monkeypatch):
    def record():
        [run] = team.client.get_test_suite_experiments(team.name, project_name=team.project)
        return team.client.rest_client.experiments.get_experiment_by_id(run.id)

    def answer(question):
        until(lambda: (now := record()).last_updated_at - now.created_at > timedelta(seconds=0.5))
        return "right"

    team.add_items(1)
    monkeypatch.setattr("opik_gate.opik_api.new_run.HEARTBEAT_SECONDS", 0.2)
    result = opik_gate.run(team.name, app=answer, variant="small")
    assert [item.outcome for item in result.new_items] == ["passed"]
    assert (record().status, record().metadata["opik_gate"]) == ("completed", {"variant": "small"})


def test_a_plain_datasets_scores_are_its_assertions(dataset_team):
    team = dataset_team
    team.evaluate(), team.evaluate({"q0": "wrong"})
    team.evaluate({"q0": "wrong"})
    [regression] = quick_verify(team, scores=SCORES)["regressions"]
    assert (regression["input"], regression["assertion"]) == ("q0", "equals_metric ≥ 1")


def test_names_links_waivers_history_and_a_changed_verdict(team):
    team.add_items(3)
    team.run(experiment_name=f"{team.project}-old")
    team.run({"q1": "wrong"}, experiment_name=f"{team.project}-new")
    write_policy(**STEADY | {"min_items": 1})
    held = as_json("verify", team.name, "--candidate", f"{team.project}-new", "--record")
    [case] = held["regressions"]
    assert (case["baseline_output"], case["candidate_output"]) == ("right", "wrong")
    assert [
        run["cost_per_trial"] for run in as_json("history", team.name)["runs"]
    ] == pytest.approx([0.002] * 2)

    as_json("waive", case["url"], "--reason", "known", "--owner", "us", "--until", "2999-01-01")
    assert as_json("verify", held["compare_url"], "--record")["status"] == "ship"
    record = team.client.get_experiment_by_id(
        held["candidate"]["experiment_id"]
    ).get_experiment_data()
    assert (record.tags, record.experiment_scores[0].value) == (["gate:ship"], 1)


def test_opik_says_its_version_and_the_keys_workspace():
    from opik_gate.opik_api.client import connect
    from opik_gate.opik_api.server import server_version

    opik = connect()
    assert opik.get("auth/workspace", dict)["workspace_name"] in opik.links.workspace_url
    assert server_version(opik)[:1] in ((), (2,))


def test_set_up_defines_the_label_once(team):
    from opik_gate.opik_api import labels
    from opik_gate.opik_api.client import connect

    opik, api = connect(), team.client.rest_client.feedback_definitions
    assert not labels.is_defined(opik, team.project)
    labels.define(opik, team.project), labels.define(opik, team.project)
    [defined] = api.find_feedback_definitions(name=team.project).content
    assert labels.is_defined(opik, team.project)
    api.delete_feedback_definition_by_id(defined.id)
    assert defined.details.categories == {"right": 1, "wrong": 0}


def selected(team, *selection):
    result = as_json("capture", *selection, "--project", team.project, "--dry-run")
    return [(one["trace_id"], one["status"]) for one in result["results"]]


def test_traces_are_selected_by_score_error_tag_queue_and_age(team):
    error = {"exception_type": "KeyError", "traceback": "…"}
    low, crashed = (
        team.trace("low", "wrong", tags=["C++"]),
        team.trace("crashed", None, error_info=error),
    )
    team.trace("other", "wrong", tags=["C++ faq"])
    team.client.log_traces_feedback_scores([{"id": low, "name": "helpful", "value": 0.2}])
    team.client.flush()
    team.client.rest_client.traces.add_trace_comment(low, text="Should say right")
    team.queue("trace", low)
    for selection in (
        ["--score", "helpful<0.5", "--since", "1h"],
        ["--trace-tag", "C++"],
        ["--queue", "bad"],
    ):
        assert selected(team, *selection) == [(low, "would_capture")]
    assert selected(team, "--errors") == [(crashed, "would_capture")]
    assert_blocked(
        as_json("capture", "--score", "helpfl<1", "--project", team.project), "helpfl", "helpful"
    )


def test_a_thread_is_captured_by_its_id_its_score_and_its_queue(team):
    api = team.client.rest_client
    *_, last = (team.trace(text, "wrong", thread_id="Chat 1+a/b") for text in ("first", "last"))
    project_id = api.projects.retrieve_project(name=team.project).id
    thread = until(
        lambda: (
            api.traces.get_trace_thread(
                project_id=project_id, thread_id="Chat 1+a/b"
            ).thread_model_id
        )
    )
    score = {
        "thread_id": "Chat 1+a/b",
        "project_name": team.project,
        "name": "resolved",
        "value": 0,
    }
    api.traces.score_batch_of_threads(
        scores=[score | {"source": "sdk", "reason": "Should say right"}]
    )
    team.queue("thread", thread)
    for selection in (["--score", "resolved=0"], ["--queue", "bad"]):
        assert selected(team, *selection) == [(last, "would_capture")]
    item = as_json("capture", "Chat 1+a/b", "--project", team.project)["item"]
    assert item["history"] == [{"input": {"text": "first"}, "output": "wrong"}]


def test_an_update_and_a_batch_keep_the_tags_column_and_each_version_can_be_read(team):
    from opik_gate.opik_api import items
    from opik_gate.opik_api.client import connect

    first, *more = (team.trace(text, "wrong") for text in "abc")
    item = as_json("capture", first, "--expected", "right", "--tag", "vip")["item"]
    assert as_json("capture", *more, "--expected", "right")["suite"]["version"] == "v2"
    assert as_json("capture", item["id"], "--update", "--tag", "safety")["status"] == "updated"
    suite, stored = items.find_item(opik := connect(), item["id"])
    assert (sorted(stored.tags), items.lost_since(opik, suite, "v1")) == (["safety", "vip"], [])


def test_an_image_that_the_sdk_took_out_comes_back_as_it_was(team):
    png = base64.b64encode(b"\x89PNG\r\n\x1a\n" + random.Random(0).randbytes(200_000)).decode()
    given = {"image_url": f"data:image/png;base64,{png}"}
    trace = team.trace(given, "wrong")
    assert as_json("capture", trace, "--expected", "right", "--dry-run")["item"]["input"] == given
