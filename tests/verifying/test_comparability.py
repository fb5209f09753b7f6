import pytest

from tests.helpers import SAFETY, assert_blocked, ids, row, verify
from tests.seed import SeededSuite, evaluators

cases = pytest.mark.parametrize


@cases(
    ("candidate", "count"),
    [
        ({"outcomes": {0: "-", 1: "-"}}, "10 of 12"),
        ({"outcomes": {0: "PP-"}}, "11 of 12"),
        ({"status": "running"}, "12 of 12"),
    ],
)
def test_an_unfinished_candidate(sandbox, candidate, count):
    suite = SeededSuite(sandbox, trials=3)
    suite.run(), suite.run(**candidate)
    assert_blocked(verify(), f"unfinished: {count} items", "Let it finish")


def test_the_same_part_of_a_larger_suite_is_compared_and_reviewed(suite):
    suite.run({0: "-"}), suite.run({0: "-"})
    result = verify()
    assert result["status"] == "needs_review"
    assert "11 of the suite's 12" in result["review_items"][0]["why"]


def test_different_versions(suite):
    baseline = suite.run()
    suite.grow(1)
    candidate = suite.run()
    assert_blocked(verify(), "baseline v1, candidate v2", "suite_growth: compare")
    assert_blocked(
        verify(),
        "",
        f"released code on v2 as the baseline, then `opik-gate verify THAT_RUN_ID {candidate}`",
    )
    assert_blocked(
        verify(candidate, baseline), "baseline v2, candidate v1", "run the candidate on v2"
    )


@cases(("item", "status"), [({}, "ship"), (SAFETY, "needs_review")])
def test_a_grown_suite_compares_the_shared_items_and_lists_the_new(suite, item, status):
    suite.run()
    suite.grow([item])
    suite.run({12: "F"})
    result = verify(suite_growth="compare")
    assert (result["status"], result["evidence"]["items"]) == (status, 12)
    assert (ids(result["new_items"]), result["new_items"][0]["outcome"]) == (
        suite.item_ids[12:],
        "failed",
    )


@cases("in_place", [True, False])
@cases(
    ("edit", "difference"),
    [
        ({"data": {"input": "x" * 20_000 + "b"}}, "data"),
        ({"evaluators": evaluators("Is short")}, "assertions"),
    ],
)
def test_an_edited_item_is_noticed_even_under_the_same_version(sandbox, edit, difference, in_place):
    suite = SeededSuite(sandbox, items=[{"data": {"input": "x" * 20_000 + "a"}}] * 10, trials=3)
    suite.run()
    if not in_place:
        suite.grow(0)
    items = suite.dataset.versions[-1].items
    items[suite.item_ids[0]] = items[suite.item_ids[0]] | edit
    suite.run()
    assert_blocked(verify(), f"different {difference}" if in_place else "different suite versions")
    result = verify(suite_growth="compare", min_items=9)
    assert (result["status"], result["evidence"]["items"]) == ("ship", 9)
    assert result["changed_items"] == [{"dataset_item_id": suite.item_ids[0], "change": difference}]


def test_a_removed_item_is_listed_and_reviewed_if_it_was_a_failing_safety_item(suite):
    suite.tag(0, "safety")
    suite.run({0: "F", 1: "F"})
    suite.grow(0)
    for position in (0, 1):
        del suite.dataset.versions[-1].items[suite.item_ids[position]]
    suite.run()
    result = verify(suite_growth="compare")
    assert (result["status"], ids(result["review_items"])) == ("needs_review", suite.item_ids[:1])
    assert [item["change"] for item in result["changed_items"]] == ["removed"] * 2


def test_a_counter_of_items_that_drifted_low_hides_no_unrun_item(suite):
    suite.dataset.versions[-1].counter_drift = 2
    suite.run({0: "-", 1: "-"}), suite.run({0: "-", 1: "-"})
    assert "10 of the suite's 12" in verify()["review_items"][0]["why"]


def test_a_run_that_opik_marked_as_failed(suite):
    good, failed = suite.run(), suite.run(status="failed")
    for args in ([], [good, failed], [failed, good]):
        assert_blocked(verify(*args), "as failed", "Run the suite again")


def test_the_threshold_frozen_on_the_trial_applies(sandbox):
    suite = SeededSuite(sandbox, trials=3, pass_threshold=3)
    suite.run(), suite.run({0: "PPF"})
    suite.dataset.versions[-1].execution_policy = {"runs_per_item": 3, "pass_threshold": 1}
    assert verify()["status"] == "hold"


def test_an_sdk_run_and_a_server_run(sandbox, suite):
    suite.run()
    for trace in suite.traces(suite.run()):
        sandbox.store.traces[trace]["metadata"] = {"created_from": "playground"}
    assert_blocked(verify(), "Opik's server", "Rerun one side")


@cases("measure", ["app", "trace"])
def test_different_judges(suite, measure):
    suite.run(), suite.run(judge_model="gpt-4o")
    assert_blocked(verify(measure=measure), "baseline gpt-5-nano, candidate gpt-4o", "Rerun")


def test_the_config_names_the_judge_before_the_spans_do(suite):
    suite.run(), suite.run(judge_model="gpt-4o", metadata={"judge_model": "openai/gpt-5-nano"})
    assert verify()["status"] == "ship"


def test_an_unknown_judge_is_said_and_goes_on(suite):
    suite.run(), suite.run(judge_model=None)
    result = verify()
    assert result["status"] == "ship"
    assert "candidate is unknown" in row(result, "judge")["note"]
