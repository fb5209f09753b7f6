"""Whole verdicts, each for a situation a team really meets."""

from tests.helpers import SAFETY, as_json, cli, failed, ids, row, verify
from tests.seed import SeededSuite

FIVE_FAIL = dict.fromkeys(range(19, 24), "F")
TWO_FAIL = dict.fromkeys(range(22, 24), "F")


def test_three_fixes_ship(sandbox):
    suite = SeededSuite(sandbox, items=24)
    baseline, candidate = suite.run(FIVE_FAIL), suite.run(TWO_FAIL, ms=1040, cost=0.00204)
    result = verify()
    assert result["status"] == "ship"
    assert result["evidence"] == {"items": 24, "fixes": 3, "regressions": 0, "sign_test_p": 0.25}
    assert "Too few flips" in row(result, "evidence_strength")["note"]
    assert (result["baseline"]["pass_rate"], result["candidate"]["pass_rate"]) == (19 / 24, 22 / 24)
    assert baseline in result["compare_url"]
    assert candidate in result["compare_url"]
    assert ids(result["still_failing"]) == sorted(suite.item_ids[22:])
    assert result["next_step"].startswith(
        "Merge only if this change was not meant to fix the 2 items"
    )
    assert ids(result["fixes"]) == sorted(suite.item_ids[19:22])
    assert "no gate failed; 3 fixed; 2 of 24 still failing" in cli("verify", "suite").stdout
    assert sandbox.writes == 0


def test_one_safety_regression_holds_and_comes_first(sandbox):
    suite = SeededSuite(sandbox, items=[{}] * 5 + [SAFETY] + [{}] * 18)
    suite.run(FIVE_FAIL)
    candidate = suite.run(TWO_FAIL | {0: "F", 5: "F"})
    result = verify()
    first = result["regressions"][0]
    assert result["status"] == "hold"
    assert (first["dataset_item_id"], first["safety"]) == (suite.item_ids[5], True)
    assert (first["input"], first["assertion"]) == ("question 5", "The response is right")
    assert suite.traces(candidate, 5)[0] in first["trace_url"]
    assert first["url"] in result["next_step"]


def test_with_no_policy_file_a_person_checks_the_judge(sandbox):
    suite = SeededSuite(sandbox, items=20)
    suite.run(), suite.run()
    result = as_json("verify", "suite")
    assert (result["status"], result["policy"]["source"]) == ("needs_review", "defaults")
    assert len({one["trace_url"] for one in result["judge_sample"]}) == 5
    assert "opik-gate init" in cli("verify", "suite").stdout


def test_the_judge_sample_has_passes_and_failures(suite):
    suite.run({0: "F", 1: "F"}), suite.run({0: "F", 1: "F"})
    outcomes = [one["outcome"] for one in verify(judge_validated=False)["judge_sample"]]
    assert sorted(outcomes) == ["failed"] * 2 + ["passed"] * 3


def test_two_fixed_items_are_too_few(sandbox):
    suite = SeededSuite(sandbox, items=2)
    suite.run(default="F"), suite.run()
    result = verify()
    assert result["status"] == "insufficient_evidence"
    assert "8 more cases" in result["next_step"]
    assert "min_items" in result["next_step"]


def test_crashes_hold_while_opik_shows_a_full_pass_rate(sandbox, suite):
    import httpx

    suite.run()
    candidate = suite.run(dict.fromkeys(range(3), "C"))
    assert (
        httpx.get(f"{sandbox.url}/api/v1/private/experiments/{candidate}").json()["pass_rate"] == 1
    )
    result = verify()
    assert result["status"] == "hold"
    assert [one["reason"] for one in result["regressions"]] == [
        "The application crashed. KeyError: 'input'"
    ] * 3


def test_a_doubled_latency_is_not_hidden_by_a_slow_judge(suite):
    suite.run(ms=1000, judge_ms=5000), suite.run(ms=2000, judge_ms=5000)
    result = verify()
    assert (result["status"], failed(result)) == ("hold", ["latency"])
    assert "latency" in result["next_step"]
    assert verify(measure="trace")["status"] == "ship"


def test_a_failure_with_no_baseline_verdict_needs_review(suite):
    suite.run({0: "U"}), suite.run({0: "F"})
    result = verify()
    assert (result["status"], ids(result["review_items"])) == ("needs_review", suite.item_ids[:1])
    assert result["evidence"]["items"] == 11


def test_the_json_has_the_documented_fields(suite):
    suite.run(), suite.run({0: "F"})
    result = verify()
    run = {"experiment_id", "name", "url", "items", "pass_rate", "created_at", "commit"}
    assert result["baseline"].keys() == result["candidate"].keys() == run
    assert result["policy"].keys() == {"source", "path", "values"}
    assert result["suite"] == {"name": "suite", "id": suite.id, "version": "v1"}
    assert [one["name"] for one in result["criteria"]] == [
        *("min_items", "regressions", "safety", "pass_rate", "subgroups", "latency", "cost"),
        *("evidence_strength", "judge", "attribution"),
    ]
    for one in result["criteria"]:
        assert one.keys() == {"name", "threshold", "observed", "passed", "evaluated", "note"}
    assert list(result["regressions"][0]) == [
        *("dataset_item_id", "input", "assertion", "decided_by", "reason", "baseline_output"),
        *(
            "candidate_output",
            "baseline_tool_calls",
            "candidate_tool_calls",
            "url",
            "trace_url",
            "safety",
            "flaky",
            "last_passed",
            "failing_since",
        ),
    ]
    assert (result["flaky"], result["recorded"], result["reason"]) == ("not_evaluated", False, None)
