import yaml

from opik_gate.sandbox.snapshots import take_snapshot
from tests.helpers import as_json, assert_blocked, cli, verify
from tests.seed import SeededSuite

HALF_FAIL = dict.fromkeys(range(50), "F")


def label(suite, run, values, name="human_pass"):
    for trace, value in zip(suite.traces(run), values, strict=False):
        suite.store.traces[trace]["feedback_scores"] = [{"name": name, "value": value}]


def test_a_good_judge_earns_the_two_policy_lines(sandbox):
    suite = SeededSuite(sandbox, items=100)
    run = suite.run(HALF_FAIL)
    label(suite, run, [1] * 3 + [0] * 49 + [1] * 48)
    suite.run(HALF_FAIL)
    check = as_json("check-judge", "suite")
    assert check["status"] == "validated"
    assert list(check["confusion"].values()) == [48, 3, 2, 47]
    assert check["true_positive_rate"]["rate"] == 48 / 51
    assert suite.traces(run, 0)[0] in check["disagreements"][0]["trace_url"]
    assert len(check["disagreements"]) == 5
    assert 'judge_model: "gpt-5-nano"' in cli("check-judge", "suite").stdout
    assert sandbox.writes == 0
    assert verify(**yaml.safe_load("\n".join(check["policy_lines"])))["status"] == "ship"


def test_a_poor_judge_earns_nothing(sandbox):
    suite = SeededSuite(sandbox, items=100)
    label(suite, suite.run(), [0, 1] * 50, name="Checked")
    check = as_json("check-judge", "suite", "--score", "checked")
    assert (check["status"], check["policy_lines"], check["kappa"]) == ("needs_review", [], 0)


def test_too_few_labels_get_a_balanced_sample(sandbox):
    suite = SeededSuite(sandbox, items=200)
    label(suite, suite.run(judge_model="gpt-4o"), [1] * 200)
    label(suite, suite.run(HALF_FAIL), [0, 0.5])
    check = as_json("check-judge", "suite")
    assert (check["status"], check["labels"], len(check["notes"])) == (
        "insufficient_evidence",
        1,
        2,
    )
    assert [trial["judge_passed"] for trial in check["to_label"]] == [False, True] * 10
    assert check["next_step"].startswith("Label")


def test_nothing_judged(suite):
    suite.run(default="U")
    assert_blocked(as_json("check-judge", "suite"), "No run")


def test_labels_that_the_runs_snapshot_lacks_still_count(sandbox):
    suite = SeededSuite(sandbox, items=140)
    run = suite.run(HALF_FAIL)
    agreeing = [0] * 50 + [1] * 50
    label(suite, run, agreeing)
    take_snapshot(sandbox.store, sandbox.store.experiments[run])
    label(suite, run, agreeing + [0] * 40)
    check = as_json("check-judge", "suite")
    assert (check["status"], check["labels"]) == ("needs_review", 140)


def test_set_up_comes_first_and_a_kind_with_labels_enough_is_not_asked_for(sandbox):
    suite = SeededSuite(sandbox, items=200)
    run = suite.run(dict.fromkeys(range(100, 200), "F"))
    assert "--set-up" in as_json("check-judge", "suite")["next_step"]
    for _ in range(2):
        assert as_json("check-judge", "suite", "--set-up")["next_step"].startswith("Label")
    label(suite, run, [1] * 70)
    sandbox.store.cache.clear()
    assert {trial["judge_passed"] for trial in as_json("check-judge", "suite")["to_label"]} == {
        False
    }
