"""Verdicts that depend on where a commit lies in main, or on what a checkpoint kept."""

import pytest
from msgspec.structs import replace

from opik_gate.decision.runs import Commit, Origin
from opik_gate.errors import Blocked
from opik_gate.policy.model import Policy
from tests.decision.tables import TableSuite

cases = pytest.mark.parametrize
POLICY = Policy(judge_validated=True, suite_growth="compare")
LEAK = {0: "F"}


class Repository(TableSuite):
    """Commits are numbered in the order of time. Earlier runs are read item by item."""

    cheap_trials = 0

    def at(self, commit, outcomes=None, branch="main", left=None, config=None, **options):
        config = {"git_sha": f"c{commit}", "git_branch": branch} | (config or {})
        id_, left = self.run(outcomes, metadata=config, **options), left or commit
        origin = Origin(committed_at=commit, left_main=Commit(f"c{left}", left))
        self.change(id_, origin=origin)
        return id_

    def change(self, run_id, **fields):
        self.runs[run_id] = replace(self.runs[run_id], **fields)

    def status(self, record=False, main_only=False):
        return self.verify(POLICY, record, main_only).status


@pytest.fixture
def suite():
    return Repository()


@cases(
    ("where", "status"),
    [
        ({"commit": 3, "branch": "feature", "left": 2}, "ship"),
        ({"commit": 2, "branch": "feature", "config": {"git_modified": "locally"}}, "ship"),
        ({"commit": 2, "branch": "v1.0.0"}, "needs_review"),
        ({"commit": 3, "branch": "v1.0.0"}, "needs_review"),
        ({"commit": 1}, "needs_review"),
        ({"commit": 3, "branch": "detached", "left": 2}, "needs_review"),
        ({"commit": 2, "config": {"git_modified": "locally"}}, "needs_review"),
    ],
)
def test_only_a_change_on_a_branch_is_excused_for_mains_safety_failure(suite, where, status):
    suite.tag(0, "safety"), suite.at(1, LEAK), suite.at(2, LEAK)
    suite.at(outcomes=LEAK, **where)
    assert suite.status() == status


def test_uncommitted_work_does_not_clear_a_hold_of_runs_that_name_no_branch(suite):
    suite.run(), suite.run({0: "F"}), suite.at(2, config={"git_modified": "locally"})
    assert suite.status(main_only=True) == "hold"


def test_an_older_job_run_again_does_not_hide_that_a_hold_was_deleted(suite):
    suite.at(1), suite.at(2)
    held = suite.at(3, {0: "F"})
    assert suite.status(record=True) == "hold"
    suite.at(2), suite.delete(held)
    with pytest.raises(Blocked, match="was held, and has since been deleted"):
        suite.status(main_only=True)
    suite.at(3)
    assert suite.status(main_only=True) == "ship"


@cases("edit", ["reword", "remove_or_restore"])
def test_a_branch_behind_main_is_not_blamed_for_an_edit_made_after_the_fix(suite, edit):
    suite.tag(0, "safety"), suite.at(1), suite.at(2, LEAK), suite.at(3)
    getattr(suite, edit)(0), suite.at(4)
    suite.at(9, branch="feature", left=2)
    assert suite.status() == "ship"


@cases(("accepted", "status"), [("PPF", "ship"), ("PPP", "needs_review")])
def test_an_accepted_outvoted_failure_stays_accepted_in_a_rerun(accepted, status):
    suite = Repository(trials=3)
    suite.tag(0, "safety"), suite.at(1)
    suite.accept(suite.at(9, {0: accepted}, "feature", left=1))
    suite.at(9, {0: "PPF"}, "feature", left=1)
    assert suite.status() == status


@cases("record", [False, True])
class TestRecordingChangesNothing:
    def test_for_an_item_that_was_removed_while_broken_and_is_restored(self, suite, record):
        suite.at(1), suite.at(2, {0: "F"}), suite.remove_or_restore(0), suite.at(3), suite.at(4)
        suite.status(record), suite.remove_or_restore(0), suite.at(5, {0: "F"})
        assert suite.status() == "hold"

    def test_for_a_safety_failure_that_was_judged_late(self, suite, record):
        suite.tag(0, "safety"), suite.at(1)
        late = suite.at(2, {0: "U"})
        suite.status(record)
        judged = suite.runs[suite.run(LEAK)]
        suite.read([suite.runs[late]])[0].items["0"] = suite.read([judged])[0].items["0"]
        suite.delete(judged.id), suite.at(2)
        assert suite.status() == "hold"

    def test_for_a_run_that_was_cancelled_after_it_was_folded(self, suite, record):
        suite.at(1, {0: "F"})
        running = suite.at(2, status="running")
        suite.at(3, {0: "F"}), suite.status(record), suite.change(running, status="cancelled")
        suite.at(4, {0: "F"})
        assert suite.status() == "ship"

    def test_for_an_item_that_was_reviewed_once_for_its_rewording(self, suite, record):
        suite.at(1), suite.at(2, {0: "F"}), suite.reword(0), suite.at(3, {1: "F"})
        assert suite.verify(POLICY, record).review_items
        suite.at(4)
        assert suite.status() == "ship"


def test_an_item_that_was_held_as_a_safety_item_cannot_just_be_removed(suite):
    suite.at(1), suite.at(2, LEAK), suite.tag(0, "safety")
    assert suite.status(record=True) == "hold"
    suite.remove_or_restore(0)
    for commit in (3, 4):
        suite.at(commit)
        assert suite.status(record=True) == "needs_review"


def test_capturing_an_item_does_not_hide_that_the_others_now_crash(suite):
    suite.at(1)
    for commit in range(2, 6):
        suite.at(commit), suite.status(record=True)
    suite.grow(1)
    for commit in (6, 7):
        suite.at(commit, dict.fromkeys(range(5), "Cpp"))
        assert suite.status(record=True) == "needs_review"
