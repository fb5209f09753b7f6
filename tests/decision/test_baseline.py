"""The choice of baseline and each item's history, against the pure decision."""

from contextlib import suppress
from datetime import date

import pytest
from msgspec.structs import replace

from opik_gate.decision.runs import RecordedAcceptance
from opik_gate.errors import Blocked
from opik_gate.policy.model import Policy
from tests.decision.examples import COMPARE, EXAMPLES, commit, runs
from tests.decision.tables import TableSuite

cases = pytest.mark.parametrize


@pytest.fixture
def suite():
    return TableSuite()


def verify(suite, record=False, main_only=False, **keys):
    return suite.verify(Policy(judge_validated=True, **keys), record, main_only)


def baseline(verdict):
    choice = verdict.comparison.table.choice
    return choice.baseline.id, choice.reason


def doubts(verdict):
    return " ".join(doubt.why + doubt.quote for doubt in verdict.review_items)


def waiver(expires=date(2031, 1, 1)):
    return [{"item": "0", "reason": "known", "owner": "search team", "expires": expires}]


@cases("name", EXAMPLES)
def test_examples(name):
    example = EXAMPLES[name]
    suite = TableSuite(trials=example.trials)
    verdict = verify(suite, **example.play(suite) or {})
    pairs = verdict.comparison.compared
    assert verdict.status == example.status
    assert sum(pair.regressed for pair in pairs) == example.regressions
    assert sum(not (pair.passes or pair.passed_before) for pair in pairs) == example.still_failing


def test_a_waiver_that_is_deleted_holds_whatever_was_recorded(suite):
    suite.run()
    for _ in range(3):
        suite.run({0: "F"})
        assert verify(suite, record=True, waivers=waiver()).status == "ship"
    assert verify(suite).status == "hold"
    assert verify(suite, waivers=waiver(date(2029, 1, 1))).status == "hold"


def test_a_regression_names_where_it_last_passed_and_since_when_it_fails(suite):
    _, passed, _, since, _, _ = runs(suite, "P P U F F F")
    [pair] = verify(suite).comparison.regressions
    assert (pair.standing.last_passed, pair.standing.failing_since) == (passed, since)


def test_the_baseline_is_the_last_run_that_passed_was_accepted_or_is_held_against(suite):
    first, good = suite.run(), suite.run()
    assert baseline(verify(suite, record=True)) == (first, "run_before")
    suite.run(ms=2000)
    assert baseline(verify(suite)) == (good, "passed_gate")
    held = suite.run(ms=2000)
    assert verify(suite, record=True).status == "hold"
    suite.run(ms=2000)
    assert baseline(verify(suite)) == (good, "recorded_hold")
    suite.accept(held)
    assert (baseline(verify(suite)), verify(suite).status) == ((held, "accepted"), "ship")


@cases(("candidate", "moves"), [({"outcomes": {0: "U"}}, True), ({"cost": 0}, False)])
def test_only_a_doubt_about_the_whole_run_keeps_the_baseline(suite, candidate, moves):
    suite.run(), (good := suite.run())
    verify(suite, record=True)
    doubted = suite.run(**candidate)
    assert verify(suite, record=True).status == "needs_review"
    suite.run()
    assert baseline(verify(suite))[0] == (doubted if moves else good)


def test_the_run_accepted_last_counts_and_history_stops_there(suite):
    passed, failed, _ = runs(suite, "P F F")
    suite.accept(failed)
    assert verify(suite).status == "ship"
    suite.accept(passed)
    assert verify(suite).status == "hold"


def test_an_accepted_candidate_is_its_own_baseline_until_the_acceptance_is_withdrawn(suite):
    suite.run()
    suite.accept(slow := suite.run(ms=2000))
    assert verify(suite, record=True).status == "ship"
    suite.runs[slow] = replace(suite.runs[slow], acceptance=None)
    suite.run(ms=2000)
    assert verify(suite).status == "needs_review"


@cases("on_record", [False, True])
def test_a_deleted_baseline_blocks_only_while_a_recorded_hold_points_at_it(suite, on_record):
    _, good, held = runs(suite, "P P F")
    verify(suite, record=on_record)
    suite.delete(good)
    if on_record:
        with pytest.raises(Blocked, match="deleted") as error:
            verify(suite)
        assert f"accept {held}" in error.value.next_step
        assert "1 failing item (0)" in error.value.next_step
        suite.accept(held)
    assert verify(suite).status == ("ship" if on_record else "hold")


def test_under_block_the_baseline_is_on_the_candidates_version_and_history_is_not(suite):
    suite.run(), suite.run()
    verify(suite, record=True)
    suite.grow(1)
    before, _ = runs(suite, "F F")
    assert (baseline(verify(suite)), verify(suite).status) == ((before, "run_before"), "hold")


@cases("status", ["cancelled", "failed"])
def test_a_run_that_stopped_is_in_no_history(suite, status):
    first = suite.run({0: "F"})
    suite.run(status=status), suite.run({0: "F"})
    assert (baseline(verify(suite))[0], verify(suite).status) == (first, "ship")


def test_a_failed_run_gets_no_verdict_and_hands_none_to_older_code(suite):
    suite.run(), suite.run(), suite.run(status="failed")
    with pytest.raises(Blocked, match="as failed"):
        verify(suite)


@cases("key", ["git_sha", "commit", "commitSha", "git-commit", "SHA", "GIT_COMMIT"])
def test_a_retry_is_compared_with_the_code_before_it(suite, key):
    good = suite.run(metadata={key: "a"})
    suite.run(ms=2000, metadata={key: "b"}), suite.run(ms=2000, metadata={key: "b"})
    assert (baseline(verify(suite))[0], verify(suite).status) == (good, "hold")


@cases(
    "main", [{"branch": "master"}, {"gitBranch": "refs/heads/main"}, {"Git-Branch": "origin/main"}]
)
def test_a_branch_is_compared_with_main_and_the_nightly_passes_it_by(suite, main):
    suite.run(metadata=main), (newest := suite.run(metadata=main))
    runs(suite, "F F", metadata={"git_branch": "feature"})
    assert (baseline(verify(suite))[0], verify(suite).status) == (newest, "hold")
    assert verify(suite, main_only=True).comparison.table.choice.candidate.id == newest


@cases(
    ("proof", "branch", "status"),
    [
        (None, "feature", "needs_review"),
        ("fails", "feature", "ship"),
        (None, "main", "ship"),
        ("passes", "main", "hold"),
    ],
)
def test_a_new_item_that_fails_ships_only_if_main_is_known_to_fail_it(suite, proof, branch, status):
    suite.run(), suite.grow(1), suite.prove(12, proof)
    for _ in range(2):
        newest = suite.run({12: "F"}, metadata={"git_branch": branch})
        assert verify(suite, record=True, **COMPARE).status == status
    suite.accept(newest)
    assert verify(suite, **COMPARE).status == "ship"


@cases("record", [False, True])
@cases("edit", [TableSuite.reword, TableSuite.remove_or_restore])
@cases(("last", "status"), [("F", "needs_review"), ("P", "ship")])
def test_later_captures_do_not_bury_a_safety_item_edited_while_failing(
    suite, record, edit, last, status
):
    def run(outcome="P"):
        suite.run({0: outcome})
        return verify(suite, record, **COMPARE).status

    suite.tag(0, "safety"), suite.run(), run(last), edit(suite, 0)
    for _ in range(3):
        assert run() == status
        suite.grow(1)
    suite.accept(suite.run())
    assert run() == "ship"


LOCAL_WORK = {"git_branch": "main", "git_modified": "locally"}


@cases("record", [False, True])
@cases("work", [LOCAL_WORK, {"git_branch": "detached"}])
def test_a_fix_that_is_not_committed_to_main_leaves_it_held(suite, record, work):
    for outcome, config in zip("PFP", [{"git_branch": "main"}] * 2 + [work], strict=True):
        newest = suite.run({0: outcome}, metadata=config)
        with suppress(Blocked):
            verdict = verify(suite, record)
    assert verdict.status == "ship"
    suite.accept(newest)
    assert verify(suite, main_only=True).status == "hold"


@cases("record", [False, True])
@cases("branch", ["main", "feature"])
def test_local_work_from_before_mains_first_run_stays_its_history(suite, record, branch):
    runs(suite, "P P", metadata=LOCAL_WORK)
    for _ in range(2):
        suite.run({0: "F"}, metadata=commit("b", branch))
        assert verify(suite, record).status == "hold"


def test_a_rerun_does_not_undo_an_outvoted_safety_failure_and_accepting_does():
    suite = TableSuite(trials=3)
    suite.tag(0, "safety"), suite.run({0: "PFP"}, metadata=commit("a"))
    assert verify(suite, main_only=True).status == "needs_review"
    suite.run({0: "PFP"}, metadata=commit("b")), (rerun := suite.run(metadata=commit("b")))
    assert "a run of the same code" in doubts(verify(suite))
    suite.accept(rerun), suite.run(metadata=commit("b"))
    assert verify(suite).status == "ship"


@cases(
    ("config", "status"),
    [
        ({"git_sha": "b"}, "needs_review"),
        ({"git_sha": "a"}, "ship"),
        ({"git_sha": "older"}, "ship"),
        ({"git_sha": "b", "git_branch": "feature"}, "ship"),
        ({"git_sha": "b"} | LOCAL_WORK, "ship"),
    ],
)
def test_an_older_run_does_not_ship_for_a_commit_whose_run_was_cancelled(suite, config, status):
    suite.run(metadata=commit("older")), suite.run(metadata=commit("a", "main"))
    suite.run(metadata=config, status="cancelled")
    assert verify(suite, main_only=True).status == status


@cases(
    ("branch", "keys", "status"),
    [
        ("develop", {}, "needs_review"),
        ("develop", {"main_branch": "develop"}, "hold"),
        ("feature", {"main_branch": ["main", "master"]}, "ship"),
        ("detached", {"main_branch": "main"}, "needs_review"),
    ],
)
def test_old_runs_with_no_branch_do_not_ship_for_a_trunk(suite, branch, keys, status):
    suite.run(), suite.run(), suite.run({0: "F"}, metadata={"git_branch": branch})
    assert verify(suite, main_only=True, **keys).status == status


def test_with_no_run_of_main_a_branch_is_its_own_history(suite):
    own = suite.run(metadata={"branch": "develop"})
    suite.run({0: "F"}, metadata={"branch": "other"})
    suite.run({0: "F"}, metadata={"branch": "develop"})
    assert baseline(verify(suite, main_only=True))[0] == own


@cases("record", [False, True])
@cases(("first", "status"), [("P", "hold"), ("F", "ship")])
def test_there_is_no_limit_on_how_far_back(suite, record, first, status):
    suite.run({0: first})
    for number in range(220):
        suite.run({0: "F"})
        if record and number % 15 == 0:
            verify(suite, record=True)
    assert verify(suite).status == status


def test_a_fix_after_an_acceptance_is_not_forgotten(suite):
    suite.accept(suite.run({0: "F"}))
    runs(suite, "P " + "F " * 9)
    assert verify(suite).status == "hold"


def test_an_acceptance_forgives_nothing_that_its_run_left_undecided(suite):
    suite.accept(runs(suite, "P P U")[2])
    runs(suite, "F F")
    assert verify(suite).status == "hold"


@cases(("outcomes", "flaky"), [("PPF FFF", True), ("PPF FFF FFF", False), ("PPC FFF", False)])
def test_five_failures_in_a_row_and_crashes_are_not_flakiness(outcomes, flaky):
    suite = TableSuite(trials=3)
    runs(suite, outcomes)
    assert verify(suite).rows["regressions"].passed == flaky


@cases("change", ["assertion", "judge"])
def test_a_pass_under_another_test_is_a_review_item(suite, change):
    suite.run(metadata={"judge_model": "old" if change == "judge" else "new"})
    if change == "assertion":
        suite.reword(0)
    runs(suite, "F F", metadata={"judge_model": "new"})
    verdict = verify(suite)
    assert (verdict.status, "under other" in doubts(verdict)) == ("needs_review", True)


def test_an_item_that_always_crashes_shows_the_exception_until_someone_accepts_that(suite):
    made = runs(suite, "C C")
    assert "never been tested" in doubts(verify(suite))
    assert "KeyError" in doubts(verify(suite))
    suite.accept(made[0])
    assert verify(suite).status == "ship"


@cases(
    ("accepted", "forgiven", "now", "status"),
    [
        ("F", ["0"], "F", "ship"),
        ("F", [], "F", "needs_review"),
        ("C", ["0"], "F", "needs_review"),
        ("F", ["0"], "C", "needs_review"),
    ],
)
def test_a_failing_safety_item_ships_only_if_that_very_failure_was_accepted(
    suite, accepted, forgiven, now, status
):
    suite.tag(0, "safety")
    suite.accept(suite.run({0: accepted}), forgiven)
    suite.run({0: now})
    assert verify(suite, waivers=waiver()).status == status


def test_a_baseline_tag_forgives_every_failure_but_safety(suite):
    suite.run(), suite.run({0: "F"}, tags=["baseline"]), suite.run({0: "F"})
    assert verify(suite).status == "ship"
    suite.tag(0, "safety")
    assert verify(suite).status == "needs_review"


@cases(("first_try", "sha", "status"), [("F", "b", "hold"), ("C", "b", "ship"), ("F", "c", "ship")])
def test_retrying_until_a_safety_item_passes_does_not_ship(suite, first_try, sha, status):
    suite.tag(0, "safety")
    suite.run(metadata=commit("a", "main"))
    suite.run({0: first_try}, metadata=commit("b", "feature"))
    suite.run(metadata=commit(sha, "main"))
    assert verify(suite).status == status


@cases(("shaky", "status"), [(6, "ship"), (7, "needs_review")])
def test_more_failed_trials_beyond_chance_need_review_on_a_second_push_too(shaky, status):
    suite = TableSuite(trials=3)
    suite.run()
    for _ in range(2):
        suite.run(dict.fromkeys(range(shaky), "PFP"))
        assert verify(suite).status == status


@cases("change", ["reword", "remove_or_restore"])
@cases("before", ["P P", "P F", "P F U", "F F"])
@cases("on_record", [False, True])
def test_only_rewording_a_regression_away_needs_review(suite, change, before, on_record):
    runs(suite, before)
    verify(suite, record=on_record, **COMPARE)
    getattr(suite, change)(0)
    suite.run()
    hides_one = change == "reword" and before.startswith("P F")
    assert verify(suite, **COMPARE).status == ("needs_review" if hides_one else "ship")


def test_a_new_trial_count_is_not_an_edit(suite):
    suite.run()
    suite.trials = 3
    suite.run({0: "F"})
    assert verify(suite).status == "hold"


@cases(("figure", "usual"), [("ms", 1000), ("cost", 0.002)])
@cases(("rise", "status"), [(1.25, "ship"), (1.26, "needs_review")])
def test_creep_is_held_to_the_oldest_run_and_then_to_the_accepted_one(
    suite, figure, usual, rise, status
):
    first, second, _ = (suite.run(**{figure: usual * factor}) for factor in (1, 1.15, rise))
    verdict = verify(suite)
    assert (verdict.status, first in doubts(verdict)) == (status, status != "ship")
    suite.accept(second)
    assert verify(suite).status == "ship"


def test_creep_within_chance_is_not_reported(suite):
    noisy = [400, 2100, 700, 1500, 600, 1900, 900, 500, 1700, 800, 1300, 1000]
    suite.run(), suite.run(ms=noisy), suite.run(ms=noisy)
    assert verify(suite).status == "ship"


def test_creep_is_measured_from_the_oldest_run_that_still_has_figures(suite):
    runs(suite, "P " * 7, ms=0)
    oldest, _, _ = (suite.run(ms=ms) for ms in (1000, 1200, 1400))
    assert oldest in doubts(verify(suite))


def test_costs_that_vanish_stay_in_doubt_on_a_second_push(suite):
    suite.run(), suite.run(cost=0), suite.run(cost=0)
    assert "has costs" in doubts(verify(suite))


def test_an_acceptance_that_lists_no_safety_items_forgives_them_all_on_any_branch(suite):
    suite.tag(0, "safety")
    suite.run()
    old = suite.run({0: "F"}, metadata={"branch": "feature"})
    suite.runs[old] = replace(
        suite.runs[old], acceptance=RecordedAcceptance(suite.now, None, "", True)
    )
    suite.run({0: "F"})
    assert verify(suite).status == "ship"


@cases(("figure", "usual"), [("ms", 1000), ("cost", 0.002)])
def test_a_second_push_keeps_a_rise_in_view_though_the_oldest_run_was_worse(suite, figure, usual):
    for factor in (3, 1, 1):
        suite.run(**{figure: usual * factor})
    for status in ("hold", "needs_review", "needs_review"):
        suite.run(**{figure: usual * 2.5})
        assert verify(suite).status == status
    suite.run(**{figure: usual})
    assert verify(suite).status == "ship"


def test_cost_creep_starts_where_costs_do(suite):
    suite.run(cost=0), suite.run(), suite.run(), suite.run()
    assert verify(suite).status == "ship"
    for step in range(1, 5):
        suite.run(cost=0.002 * 1.08**step)
    assert "cost has crept" in doubts(verify(suite))


@cases("change", ["reword", "remove_or_restore"])
@cases("branch", ["main", "feature"])
@cases("on_record", [False, True])
@cases("growth", ["block", "compare"])
def test_changing_a_failing_safety_item_never_ships_unaccepted(
    suite, change, branch, on_record, growth
):
    suite.tag(0, "safety")
    suite.run(metadata=commit("a", "main")), suite.run({0: "F"}, metadata=commit("b", branch))
    verify(suite, record=on_record, suite_growth=growth)
    getattr(suite, change)(0)
    for sha in "cde":
        newest = suite.run(metadata=commit(sha, branch))
        with suppress(Blocked):
            assert verify(suite, record=on_record, suite_growth=growth).status == "needs_review"
    suite.accept(newest)
    assert verify(suite, suite_growth=growth).status == "ship"


def test_a_trunk_with_another_name_is_pointed_out_and_then_works(suite):
    runs(suite, "P P", metadata={"branch": "develop"})
    runs(suite, "F F", metadata={"branch": "feature"})
    assert "not with develop" in doubts(verify(suite))
    assert verify(suite, main_branch="develop").status == "hold"


def test_runs_that_named_no_branch_do_not_freeze_a_trunks_history(suite):
    runs(suite, "F F")
    runs(suite, "P P F", metadata={"branch": "develop"})
    assert verify(suite).status == "hold"


def test_results_that_passed_the_gate_pass_it_again(suite):
    suite.run({1: "F"})
    for _ in range(2):
        suite.run({0: "F"})
        assert verify(suite, record=True, max_regressions=3).status == "ship"


def test_a_run_that_the_judge_left_half_undecided_or_that_crashed_is_no_baseline(suite):
    suite.run(), suite.run(default="C"), suite.run()
    assert verify(suite, record=True).status == "ship"
    suite.run(dict.fromkeys(range(4), "U"))
    assert verify(suite, record=True).status == "insufficient_evidence"
    suite.run()
    assert verify(suite).status == "ship"


def test_a_waived_regression_is_not_on_record_as_a_known_failure(suite):
    suite.accept(suite.run({0: "F"}))
    runs(suite, "P P")
    for _ in range(9):
        suite.run({0: "F"})
        verify(suite, record=True, waivers=waiver())
    assert verify(suite).status == "hold"


@cases("record", [False, True])
def test_an_item_that_falls_to_one_trial_in_three_stays_held_after_another_is_fixed(record):
    suite = TableSuite(trials=3)
    suite.run({1: "F"}), suite.run({0: "PFF"})
    verify(suite, record), suite.run({0: "PFF"})
    assert verify(suite, record).status == "hold"


@cases("record", [False, True])
@cases(("crashes", "status"), [(2, "ship"), (5, "needs_review")])
def test_first_trials_that_crash_where_none_ever_had(suite, record, crashes, status):
    suite.run()
    for _ in range(5):
        suite.run(), verify(suite, record)
    for _ in range(20):
        shaky = suite.run(dict.fromkeys(range(crashes), "Cpp"))
        assert verify(suite, record).status == status
    suite.accept(shaky), suite.run(dict.fromkeys(range(crashes), "Cpp"))
    assert verify(suite, record).status == "ship"


def test_capturing_shaky_items_is_no_loss_of_reliability():
    suite = TableSuite(trials=3)
    suite.run()
    for _ in range(12):
        suite.run(), verify(suite, record=True)
    suite.grow(8)
    for _ in range(3):
        suite.run(dict.fromkeys(range(12, 20), "PFP"))
        assert verify(suite, record=True, **COMPARE).status == "ship"


@cases(
    ("on_main", "here", "status"),
    [
        ("F", "F", "ship"),
        ("C", "C", "ship"),
        ("C", "F", "needs_review"),
        ("-", "F", "needs_review"),
    ],
)
def test_a_pull_request_is_excused_only_where_main_fails_in_the_same_way(on_main, here, status):
    suite = TableSuite()
    suite.run(metadata=commit("a", "main")), suite.grow(1), suite.tag(12, "safety")
    if on_main != "-":
        suite.run({12: on_main}, metadata=commit("b", "main"))
        assert verify(suite, **COMPARE).status == "needs_review"
    for _ in range(2):
        suite.run({12: here}, metadata=commit("c", "feature"))
        assert verify(suite, record=True, **COMPARE).status == status


def test_removing_the_tag_of_a_failing_safety_item_does_not_ship_it(suite):
    suite.tag(0, "safety"), runs(suite, "F F"), suite.tag(0, "other")
    for _ in range(3):
        newest = suite.run({0: "F"})
        assert verify(suite, record=True, **COMPARE).status == "needs_review"
    suite.accept(newest, ["0"]), suite.run({0: "F"})
    assert verify(suite).status == "ship"


def test_with_no_run_of_main_status_does_not_guess_the_trunk(suite):
    for branch, outcome in (("feature", "P"), ("develop", "F"), ("feature", "P")):
        suite.run({0: outcome}, metadata={"git_branch": branch})
    assert verify(suite, main_only=True).status == "needs_review"
