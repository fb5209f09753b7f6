"""The unpatched Opik SDK makes the runs and traces. `make test-live` runs this on a real Opik."""

import os
import uuid
from contextlib import closing, suppress

import pytest

from tests.helpers import as_json, assert_blocked, failed, ids, row, until, verify, write_policy

pytestmark = pytest.mark.contract
STEADY = {"latency_p90_max_increase": "off", "min_items": 3}


class Team:
    """A throwaway project with a bot that answers `right` unless it is told otherwise."""

    def __init__(self):
        import litellm  # noqa: F401  importing it in the SDK's workers can crash healthy trials
        import opik

        self.opik, self.project = opik, f"opik-gate-test-{uuid.uuid4().hex[:12]}"
        self.client = opik.Opik(project_name=self.project)
        self.name = f"{self.project}-regressions"

    def add_items(self, count, **options):
        suite = self.client.get_or_create_test_suite(
            self.name, project_name=self.project, **options
        )
        items = [{"data": {"input": f"q{n}"}, "assertions": ["Says right"]} for n in range(count)]
        suite.insert(items)

    def suite(self):
        return self.client.get_test_suite(self.name, project_name=self.project)

    def run(self, answers=None, **options):
        def task(item):
            self.opik.update_current_span(total_cost=0.002)
            answer = (answers or {}).get(str(item["input"]), "right")
            if isinstance(answer, Exception):
                raise answer
            return {"input": item["input"], "output": answer}

        with suppress(ZeroDivisionError, KeyError):
            self.opik.run_tests(self.suite(), task, verbose=0, generate_report=False, **options)
        self.client.flush(), self.opik.flush_tracker()

    def trace(self, given, output):
        trace = self.client.trace(name="chat", input=given, output=output)
        self.client.span(trace_id=trace.id, name="answer")
        self.client.flush()
        return trace.id

    def remove(self):
        api = self.client.rest_client
        with suppress(Exception):
            suite = self.suite()
            if runs := [
                run.id for run in api.experiments.find_experiments(dataset_id=suite.id).content
            ]:
                api.experiments.delete_experiments_by_id(ids=runs)
            api.datasets.delete_dataset(suite.id)
        with suppress(Exception):
            api.projects.delete_project_by_id(api.projects.retrieve_project(name=self.project).id)
        self.client.end()


@pytest.fixture
def team():
    team = Team()
    yield team
    team.remove()


def quick_verify(team, **policy):
    """The stand-in never lags here, so only a real Opik is worth waiting for."""
    wait = 180 if os.environ.get("OPIK_GATE_TEST_LIVE") else 0
    return verify(team.name, "--wait", wait, **STEADY | policy)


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
        ("q1", "The application crashed.")
    ]


@pytest.mark.parametrize("failing", [["q1"], ["q1", "q2", "q3"]], ids=["by id", "at once"])
def test_a_second_push_is_held_across_suite_versions(team, failing):
    team.add_items(5)
    team.run()
    team.add_items(6)
    for _ in range(2):
        team.run(dict.fromkeys(failing, "wrong"))
    result = quick_verify(team, suite_growth="compare")
    assert (result["status"], sorted(one["input"] for one in result["regressions"])) == (
        "hold",
        failing,
    )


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
    assert_blocked(quick_verify(team), "judge failed", "API key")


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
    assert set(record.tags) == {"main", "baseline"}


def test_a_captured_item_catches_its_failure_and_guards_safety(team):
    given = {"question": "refund window?"}
    trace = team.trace(given, {"output": "within 24 hours"})
    captured = as_json("capture", trace, "--expected", "5 to 7 business days", "--tag", "safety")
    assert (captured["status"], captured["proof"]) == ("captured", "fails_on_trace")
    assert as_json("capture", trace)["status"] == "exists"
    [item] = team.suite().get_items()
    assert item["data"] == {"input": given, "source_trace_id": trace, "tags": ["safety"]}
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
