import time

import pytest

from tests.helpers import SAFETY, as_json, assert_blocked, cli, ids, verify, write_policy
from tests.seed import SeededSuite

cases = pytest.mark.parametrize


def pair(result):
    return result["baseline"]["experiment_id"], result["candidate"]["experiment_id"]


def skipped(result):
    return [run["experiment_id"] for run in result["skipped_runs"]]


def test_the_newest_two_regular_runs_by_creation_time(sandbox, suite):
    candidate, baseline = suite.run(), suite.run()
    sandbox.store.experiments[candidate].record["created_at"] = "2099-01-01T00:00:00Z"
    suite.run(type="trial"), suite.run(status="cancelled")
    assert pair(verify()) == (baseline, candidate)


def test_more_runs_than_a_page(sandbox):
    suite = SeededSuite(sandbox, items=1)
    baseline = suite.run(tags=["main"])
    for _ in range(1100):
        suite.run(spans=False)
    candidate = suite.run(tags=["main", "nightly"])
    assert pair(verify(run_tags="Main")) == (baseline, candidate)


def test_named_runs_are_used_as_given(suite):
    first, second, third = (suite.run(metadata={"git_sha": "a"}) for _ in range(3))
    assert pair(verify(third, first)) == (third, first)
    assert pair(verify("suite", "--candidate", second)) == (first, second)


def test_a_newer_failed_judge_run_is_passed_over_but_rules_out_ship(suite):
    baseline, middle, candidate, newest = (suite.run(default=letter) for letter in "PUPU")
    result = verify()
    assert (pair(result), skipped(result)) == ((baseline, candidate), [newest, middle])
    assert (result["status"], ids(result["review_items"])) == ("needs_review", [None])


def test_a_newest_run_with_crashes_is_not_passed_over(suite):
    suite.run(), suite.run()
    candidate = suite.run({0: "C"}, default="U")
    result = verify()
    assert (result["status"], pair(result)[1]) == ("hold", candidate)


@cases("lack", ["---", "PP-"])
def test_a_baseline_that_lacks_items_is_passed_over(sandbox, lack):
    suite = SeededSuite(sandbox, trials=3)
    baseline, partial, candidate = suite.run(), suite.run({0: lack}), suite.run()
    result = verify()
    assert (pair(result), skipped(result)) == ((baseline, candidate), [partial])
    assert_blocked(verify(partial, candidate), "baseline lacks trials of 1", "Rerun one side")


def test_retrying_a_job_does_not_turn_hold_into_ship(suite):
    suite.run(metadata={"git_sha": "good"})
    first_try = suite.run({0: "F"}, metadata={"git_sha": "bad", "_opik_resume": "1"})
    suite.run({0: "F"}, metadata={"git_sha": "bad", "_opik_resume": "2"})
    result = verify()
    assert (result["status"], skipped(result)) == ("hold", [first_try])


@cases(
    ("one", "other"),
    [
        ({"metadata": {"model": "x"}}, {"metadata": {"model": "x"}}),
        (
            {"metadata": {"git_sha": "b", "model": "x"}},
            {"metadata": {"git_sha": "b", "model": "y"}},
        ),
        (
            {"metadata": {"git_sha": "b"}, "prompt_versions": [{"id": "1"}]},
            {"metadata": {"git_sha": "b"}, "prompt_versions": [{"id": "2"}]},
        ),
    ],
)
def test_runs_that_are_not_known_to_be_the_same_code_are_compared(suite, one, other):
    suite.run(metadata={"git_sha": "a"})
    baseline, candidate = suite.run(**one), suite.run(**other)
    assert pair(verify()) == (baseline, candidate)


def test_reruns_are_compared_when_there_is_no_other_code(suite):
    suite.run(metadata={"git_sha": "a"})
    suite.grow(1)
    suite.run(metadata={"git_sha": "a"}), suite.run(metadata={"git_sha": "a"})
    assert verify()["status"] == "ship"


@cases("growth", ["block", "compare"])
def test_retrying_a_change_that_came_with_a_new_version_does_not_ship(suite, growth):
    suite.run(metadata={"git_sha": "good"})
    suite.grow(1)
    for _ in range(2):
        suite.run({0: "F"}, metadata={"git_sha": "bad"})
    assert verify(suite_growth=growth)["status"] == "hold"


@cases(("hours", "status"), [(2.01, "ship"), (1.99, "blocked")])
def test_max_run_age(suite, hours, status):
    suite.run(), suite.run(at=time.time() - 7200)
    assert verify(max_run_age_hours=hours)["status"] == status


@cases("runs", [0, 1])
def test_fewer_than_two_runs(suite, runs):
    for _ in range(runs):
        suite.run()
    assert_blocked(verify(), "fewer than two", "Run the suite")


@cases("letters", ["PU", "UP", "UU"])
def test_a_failed_judge_blocks_when_named_or_when_too_few_runs_remain(suite, letters):
    runs = [suite.run(default=letter) for letter in letters]
    assert_blocked(verify(), "judge failed", "judge provider's API key")
    assert_blocked(verify(*runs), "judge failed", "judge provider's API key")


def test_a_capture_and_a_retry_do_not_release_a_hold(suite):
    suite.run(metadata={"git_sha": "good"}), suite.run({0: "F"}, metadata={"git_sha": "bad"})
    assert verify("suite", "--record")["status"] == "hold"
    suite.grow(1)
    for _ in range(2):
        suite.run({0: "F"}, metadata={"git_sha": "bad"})
    assert verify()["status"] == "hold"


def test_code_that_is_on_record_as_shipped_can_be_compared_with_itself(suite):
    suite.run(metadata={"git_sha": "a"}), suite.run(metadata={"git_sha": "b"})
    assert verify("suite", "--record")["status"] == "ship"
    suite.grow(1)
    suite.run(metadata={"git_sha": "b"}), suite.run(metadata={"git_sha": "b"})
    assert verify()["status"] == "ship"


def test_a_newest_run_whose_results_are_a_judges_failures_is_passed_over(sandbox, suite):
    baseline, candidate, newest = suite.run(), suite.run(), suite.run(default="F")
    for trace in suite.traces(newest):
        for result in sandbox.store.results[trace].values():
            result["reason"] = "LLM scoring failed: Missing credentials"
    result = verify()
    assert (pair(result), skipped(result)) == ((baseline, candidate), [newest])
    latest = suite.run()
    assert pair(verify()) == (candidate, latest)


def test_a_safety_failure_that_is_outvoted_needs_review_until_its_run_is_accepted(sandbox):
    suite = SeededSuite(sandbox, items=[SAFETY] + [{}] * 11, trials=3)
    suite.run(), suite.run({1: "PFP"})
    assert verify()["status"] == "ship"
    leaked = suite.run({0: "PFP"})
    assert "1 of its 3 trials failed" in verify()["review_items"][0]["why"]
    as_json("accept", leaked, "--reason", "the judge erred")
    assert verify()["status"] == "ship"


def test_a_suite_whose_only_run_fails_a_safety_item_is_not_idle(sandbox):
    SeededSuite(sandbox, items=[SAFETY] + [{}] * 11).run({0: "F"})
    SeededSuite(sandbox, "other").run({0: "F"})
    write_policy()
    standing = as_json("status")
    assert (standing["status"], len(standing["listed"])) == ("needs_review", 1)


@cases(("proof", "status"), [("fails", "ship"), ("passes", "hold")])
def test_what_capture_proved_tells_an_old_failure_from_a_new_one(suite, proof, status):
    suite.run(), suite.grow([{"data": {"input": "new", "on_source_trace": proof}}])
    suite.run({12: "F"}, metadata={"git_branch": "feature"})
    assert verify(suite_growth="compare")["status"] == status


def test_a_failing_safety_item_shows_in_the_safety_row(suite):
    suite.run(), suite.grow([SAFETY]), suite.run({12: "F"})
    write_policy(suite_growth="compare")
    assert "0 regressed, 1 more failing" in cli("verify", "suite", COLUMNS="200").stdout
