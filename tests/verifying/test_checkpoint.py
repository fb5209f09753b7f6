"""What a recorded verdict spares the next one, and when it must not be trusted."""

import pytest

from tests.decision.examples import COMPARE, commit, runs
from tests.helpers import SAFETY, accepting, as_json, verify
from tests.seed import SeededSuite

cases = pytest.mark.parametrize
RECORD = ("suite", "--record")
WAIVER = {"reason": "known", "owner": "team", "expires": "2999-01-01"}


def checkpoint(suite, run):
    return suite.store.experiments[run].record["metadata"]["verdict"]["checkpoint"]


@cases("one_commit", [False, True])
def test_as_many_requests_after_2000_runs_as_after_two(sandbox, one_commit):
    def requests_after(count):
        sandbox.reset()
        suite = SeededSuite(sandbox, items=[SAFETY, {}, {}, {}])
        suite.clock -= 86_400
        for number in range(count):
            config = commit("a" if one_commit else str(number))
            suite.run({1: "F"}, spans=number in (0, count - 1), metadata=config)
        verify(*RECORD, min_items=1)
        suite.run({1: "F", 2: "F"}, metadata=commit("a"))
        sandbox.requests.clear()
        result = verify(min_items=1)
        assert [len(result[key]) for key in ("regressions", "still_failing")] == [1, 1]
        return len(sandbox.requests)

    assert requests_after(2000) == requests_after(2)


def test_deleting_the_runs_in_which_it_passed_does_not_undo_a_regression(suite):
    waived = {"waivers": [WAIVER | {"item": suite.item_ids[0]}]}
    passed = suite.run()
    for _ in range(3):
        suite.run({0: "F"})
        assert verify(*RECORD, **waived)["status"] == "ship"
    suite.delete(passed)
    assert verify()["status"] == "hold"
    suite.run({0: "F"})
    assert verify()["regressions"][0]["last_passed"] is None


def test_a_run_that_finished_late_is_folded_in(suite):
    _, late, _ = suite.run({0: "F"}), suite.run(status="cancelled"), suite.run({0: "F"})
    assert verify(*RECORD)["status"] == "ship"
    suite.store.experiments[late].record["status"] = "completed"
    suite.store.cache.clear()
    suite.run({0: "F"})
    assert verify()["status"] == "hold"


def test_an_acceptance_that_is_made_or_withdrawn_later_is_folded_in(suite):
    _, failed, _ = runs(accepting(suite), "P F F")
    assert verify(*RECORD)["status"] == "hold"
    suite.accept(failed), suite.run({0: "F"})
    assert verify(*RECORD)["status"] == "ship"
    suite.store.experiments[failed].record["tags"] = []
    suite.store.cache.clear()
    assert verify()["status"] == "hold"


def test_another_policy_of_which_runs_count_folds_again(suite):
    suite.run(tags=["experiment"])
    runs(suite, "F F", tags=["ci"])
    assert verify(*RECORD)["status"] == "hold"
    suite.run({0: "F"}, tags=["ci"])
    assert verify(run_tags="ci")["regressions"] == []


@cases("damage", [lambda text: text[:40], lambda text: "[REDACTED]", lambda text: "é"])
def test_a_damaged_checkpoint_costs_only_time(suite, damage):
    _, held = runs(suite, "P F")
    verify(*RECORD)
    verdict = suite.store.experiments[held].record["metadata"]["verdict"]
    verdict["checkpoint"] = damage(verdict["checkpoint"])
    suite.store.cache.clear()
    suite.run({0: "F"})
    assert verify()["status"] == "hold"


def test_it_holds_only_the_items_that_do_not_simply_pass(sandbox):
    suite = SeededSuite(sandbox, items=500)
    _, newest = runs(suite, "F F")
    verify(*RECORD)
    assert 0 < len(checkpoint(suite, newest)) < 500


@cases("record", [(), ("--record",)])
def test_an_unjudged_run_and_later_captures_do_not_bury_a_safety_edit(sandbox, record):
    suite = SeededSuite(sandbox, items=[SAFETY] + [{}] * 300)
    suite.run(), suite.run({0: "F"}), suite.run({0: "U"}), suite.reword(0)
    for _ in range(3):
        suite.run(), suite.grow(1)
        [review] = verify("suite", *record, **COMPARE)["review_items"]
        assert "was failing when its assertions changed" in review["why"]


def test_a_hold_whose_run_was_deleted_blocks_until_main_runs_again(suite):
    _, _, held = runs(suite, "P P F")
    verify(*RECORD), suite.delete(held)
    for result in (verify(), as_json("status")["results"][0]):
        assert (result["status"], held in result["reason"]) == ("blocked", True)
    suite.run()
    assert as_json("status")["status"] == "ship"


def test_deleting_a_branchs_held_run_blocks_nothing(suite):
    runs(suite, "P P", metadata=commit("a", "main"))
    held = suite.run({0: "F"}, metadata=commit("b", "feature"))
    verify(*RECORD), suite.delete(held)
    assert as_json("status")["status"] == "ship"
