import time

import pytest

from opik_gate.sandbox.store import new_id
from opik_gate.sandbox.web import refuse
from tests.helpers import SUITE, assert_blocked, assert_catches, capture, cli, failing, stored
from tests.seed import SeededSuite, production_trace

cases = pytest.mark.parametrize
PROJECT = ("--project", "support-bot")


def scored(value, reason="It should say right"):
    return {"feedback_scores": [{"name": "helpfulness", "value": value, "reason": reason}]}


@pytest.fixture
def week(sandbox):
    def log(question, output="wrong", **fields):
        return production_trace(sandbox, question, output, **fields)

    traces = {
        "low": log("low", **scored(0.2), tags=["billing", "C++"]),
        "fine": log("fine", **scored(0.9), tags=["billing-faq"]),
        "crashed": log("crashed", None, error_info={"exception_type": "KeyError"}),
        "commented": log("commented"),
        "old": log("old", **scored(0), id=new_id(time.time() - 9 * 86_400)),
        "trial": log("trial", **scored(0), source="experiment"),
    }
    store, queue = sandbox.store, new_id()
    store.comments[traces["commented"]] = [{"text": "Should say right."}]
    store.queues[queue] = {
        "id": queue,
        "name": "Bad answers",
        "project_id": store.project_id("support-bot"),
    }
    store.queued[queue] = {traces["commented"]}
    return traces


@cases(
    ("selection", "names"),
    [
        (["--score", "Helpfulness < 0.5"], ["low", "old"]),
        (["--score", "helpfulness<.5", "--since", "7d"], ["low"]),
        (["--score", "helpfulness<=1", "--limit", 1], ["fine"]),
        (["--errors"], ["crashed"]),
        (["--trace-tag", "billing", "--trace-tag", "C++"], ["low"]),
        (["--queue", "bad answers"], ["commented"]),
        (["--trace-tag", "nothing"], []),
    ],
)
def test_a_selection_is_drafted_from_its_feedback(sandbox, week, selection, names):
    result = capture(*selection, *PROJECT)
    assert result["status"] == ("captured" if names else "idle")
    assert [(one["trace_id"], one["status"]) for one in result["results"]] == [
        (week[name], "captured") for name in names
    ]
    assert ("--limit" in selection) == any("3 match" in note for note in result["notes"])


def test_many_make_one_version_and_catch_their_failures(sandbox, week):
    ids = [week[name] for name in ("low", "crashed", "commented")]
    assert "3 captured" in cli("capture", *ids).stdout
    assert len(sandbox.store.find_dataset(SUITE).versions) == 1

    def bad(question):
        return {"low": "wrong", "commented": "wrong"}[question]

    assert_catches(bad, lambda question: "right")
    calls = len(sandbox.model.prompts)
    assert (capture(*ids)["status"], len(sandbox.model.prompts)) == ("exists", calls)


def test_one_traces_failure_loses_no_other(sandbox, week):
    no_clue, down = (production_trace(sandbox, text, "wrong") for text in ("no clue", "down"))
    sandbox.fault = failing(f"/traces/{down}", refuse(500, "down"))
    result = capture(f"{no_clue}\n{new_id()}, {week['low']} {down}")
    assert [one["status"] for one in result["results"]] == [
        "blocked",
        "blocked",
        "captured",
        "blocked",
    ]
    assert (result["status"], result["reason"]) == ("blocked", "3 traces could not be captured.")
    assert "cannot tell" in result["results"][0]["reason"]
    assert len(stored(sandbox)) == 1


def test_an_input_is_captured_once_from_the_trace_with_most_feedback(sandbox):
    suite = SeededSuite(sandbox, SUITE, [{"data": {"input": "held"}}])
    plain, held = (production_trace(sandbox, text, "wrong") for text in ("same", "held"))
    reviewed = production_trace(sandbox, "same", "wrong", **scored(0))
    results = capture(plain, reviewed, held)["results"]
    assert [one["status"] for one in results] == ["skipped", "captured", "skipped"]
    assert (reviewed in results[0]["notes"][0], suite.item_ids[0] in results[2]["notes"][0]) == (
        True,
        True,
    )


def test_tracked_traces_cost_few_span_reads(sandbox):
    for number in range(40):
        production_trace(sandbox, f"q{number}", "wrong", name="answer")
    result = capture("--since", "1h", "--expected-output", "right", *PROJECT)
    assert {one["item"]["entrypoint"] for one in result["results"]} == {"answer"}
    assert sum(request.path.endswith("/spans") for request in sandbox.requests) <= 4


@cases(
    ("args", "reason", "step"),
    [
        (["--score", "helpfulnes<0.5"], "has the score 'helpfulnes'", "helpfulness"),
        (["--score", "helpfulness"], "not a condition", "in quotes"),
        (["--score", "helpfulness<0,5"], "not a condition", "0.5"),
        (["--queue", "bad"], "no annotation queue", "Bad answers"),
        (["--since", "last week"], "--since cannot be", "7d"),
        (["--errors", "--limit", 5000], "1 to 1,000", ""),
        (["--errors", "--input", "hi"], "the same input", ""),
        (["--errors", new_id()], "Both", ""),
        (["it", "gave", "advice"], "no id or link", "in quotes"),
    ],
)
def test_a_wrong_selection_is_named_and_writes_nothing(sandbox, week, args, reason, step):
    assert_blocked(capture(*args, *PROJECT), reason, step)
    assert sandbox.writes == 0
