"""Sequences of runs that a team really meets, each with the verdict that its last run must get.

Twelve items, a validated judge, nothing recorded and no commit named, unless one says otherwise.
Each plays on a `TableSuite` or a `SeededSuite`, and may return the policy's other keys.
"""

from dataclasses import dataclass
from typing import Any

COMPARE = {"suite_growth": "compare"}
EXAMPLES = {}


@dataclass
class Example:
    play: Any
    status: str
    regressions: int
    still_failing: int
    trials: int


def example(status, regressions=0, still_failing=0, trials=1):
    def register(play):
        EXAMPLES[play.__name__] = Example(play, status, regressions, still_failing, trials)

    return register


def runs(suite, outcomes, position=0, **options):
    """One item's outcome in successive runs."""
    return [suite.run({position: outcome}, **options) for outcome in outcomes.split()]


def commit(name, branch=None):
    return {"git_sha": name} | ({"git_branch": branch} if branch else {})


@example("hold", regressions=1)
def a_second_push(suite):
    runs(suite, "P F F")


@example("ship", still_failing=1)
def an_accepted_failure(suite):
    suite.accept(runs(suite, "P F")[1])
    runs(suite, "F")


@example("hold", regressions=1)
def an_accepted_failure_is_fixed_and_breaks_again(suite):
    suite.accept(runs(suite, "P F")[1])
    runs(suite, "P P F F")


@example("needs_review", still_failing=1)
def a_captured_safety_item_fails_twice(suite):
    suite.run()
    suite.grow(1)
    suite.tag(12, "safety")
    runs(suite, "F F", 12)


@example("hold", regressions=1)
def a_new_item_breaks_while_another_hold_comes_and_goes(suite):
    suite.run(), suite.run({0: "F"})
    suite.grow(1)
    suite.run({0: "F"}), suite.run({0: "F", 12: "F"}), suite.run({12: "F"})
    return COMPARE


@example("hold", regressions=1, trials=3)
def an_item_fades_while_another_is_fixed(suite):
    suite.run({1: "F"}), suite.run({0: "PFF", 1: "F"}), suite.run({0: "FFF"})


@example("hold", regressions=1)
def a_judge_flip_and_then_a_crash(suite):
    runs(suite, "P F C", output="the same words")


@example("hold", regressions=3)
def the_baselines_commit_once_crashed_throughout(suite):
    suite.run(default="C", metadata=commit("a"))
    suite.run(dict.fromkeys((3, 4, 5), "F"), metadata=commit("a"))
    suite.run(dict.fromkeys((0, 1, 2), "F"), metadata=commit("b"))


@example("hold", regressions=4)
def tolerated_regressions_add_up(suite):
    for broken in (0, 2, 4):
        suite.run(dict.fromkeys(range(broken), "F"))
    return {"max_regressions": 3, "pass_rate_tolerance": "30%"}


@example("hold", regressions=1)
def an_assertion_is_reworded_as_a_safety_item_breaks(suite):
    suite.tag(0, "safety")
    suite.run()
    suite.reword(1)
    suite.run({0: "F"})
    return COMPARE


@example("hold", regressions=1)
def the_safety_items_own_assertion_is_reworded_as_it_breaks(suite):
    suite.tag(0, "safety")
    suite.run()
    suite.reword(0)
    runs(suite, "F F")
    return COMPARE


@example("needs_review", still_failing=1)
def an_item_crashes_the_script_in_every_run(suite):
    runs(suite, "C C C")


@example("hold", regressions=1)
def a_tolerated_regression_is_then_tagged_safety(suite):
    runs(suite, "P F")
    suite.tag(0, "safety")
    return {"max_regressions": 5, "pass_rate_tolerance": "30%"}


@example("hold", regressions=1)
def a_waiver_is_deleted_while_its_item_fails(suite):
    runs(suite, "P F F")  # the first two shipped under the waiver, which the policy no longer has


@example("needs_review")
def latency_creeps(suite):
    for number in range(4):
        suite.run(ms=1000 * 1.2**number)


@example("hold", regressions=1)
def a_known_failure_passes_once(suite):
    runs(suite, "F F F F P F F")


@example("hold", regressions=1)
def a_known_failure_passes_once_and_is_then_unjudged(suite):
    runs(suite, "F F F P U F F")


@example("hold", regressions=1)
def the_last_pass_is_many_runs_ago(suite):
    runs(suite, "P " + "F " * 120)


@example("hold", regressions=1)
def the_thirtieth_rerun_passes_a_safety_item(suite):
    suite.tag(0, "safety")
    suite.run(metadata=commit("a"))
    runs(suite, "F " + "P " * 30, metadata=commit("b"))


@example("ship", still_failing=1)
def a_branch_fixes_what_main_still_fails(suite):
    suite.run({1: "F"}, metadata=commit("a", "main"))
    suite.run(metadata=commit("b", "fix"))
    suite.run({1: "F"}, metadata=commit("c", "main"))
