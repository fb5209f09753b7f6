"""The four properties of history, which `Team` checks: in every short one, and in long ones."""

import pickle

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from tests.decision.team import ELSEWHERE, Team

STEPS = {
    "passes": lambda team: team.run({}),
    "fails": lambda team: team.run({0: "F"}),
    "is unjudged": lambda team: team.run({0: "U"}),
    "accepted": lambda team: team.accept(),
    "reworded": lambda team: team.change("reword", 0),
    "removed or restored": lambda team: team.change("remove_or_restore", 0),
}


def play_every_history(team, steps, told=()):
    for name, step in STEPS.items() if steps else ():
        copy = pickle.loads(pickle.dumps(team))
        try:
            step(copy)
        except AssertionError as error:
            raise AssertionError(f"after {[*told, name]}") from error
        play_every_history(copy, steps - 1, (*told, name))
    if steps == 1:
        team.finish()


@pytest.mark.parametrize("safety", [False, True])
@pytest.mark.parametrize("first", "PF")
def test_every_short_history(safety, first):
    team = Team(safety)
    team.run({0: first})
    play_every_history(team, 4)


ITEM = st.sampled_from([0, 0, 1, -1])  # -1 is the newest
OUTCOME = st.sampled_from(["P", "P", "F", "F", "F", "C", "U"])


class LongHistory(RuleBasedStateMachine):
    @initialize(safety=st.booleans(), tolerance=st.sampled_from([0, "99%"]))
    def start(self, safety, tolerance):
        self.team, self.outcomes = Team(safety, pass_rate_tolerance=tolerance), {}
        self.team.run({}), self.team.run({})

    def position(self, item):
        items = len(self.team.bare.item_ids)
        return item if item >= 0 else items - 1 if items > 3 else 1  # item 2 always passes

    @rule(item=ITEM, outcome=OUTCOME, records=st.lists(st.booleans(), min_size=1, max_size=4))
    def push(self, item, outcome, records):
        self.outcomes[self.position(item)] = outcome
        for record in records:
            self.team.run(self.outcomes, record)

    @rule(record=st.booleans(), times=st.sampled_from([1, 1, 2, 22]))
    def rerun(self, record, times):
        for _ in range(times):
            self.team.run(self.outcomes, record, rerun=True)

    @rule(item=ITEM, outcome=OUTCOME, where=st.sampled_from(ELSEWHERE), accept=st.booleans())
    def work_elsewhere(self, item, outcome, where, accept):
        self.team.run_elsewhere(self.outcomes | {self.position(item): outcome}, where, accept)

    @rule(outcome=OUTCOME, safety=st.booleans(), proof=st.sampled_from([None, "fails", "passes"]))
    def capture(self, outcome, safety, proof):
        self.team.change("grow", 1)
        self.team.change("prove", self.position(-1), proof)
        self.team.change("tag", self.position(-1), "safety" if safety else "other")
        self.outcomes[self.position(-1)] = outcome

    @rule(item=ITEM, how=st.sampled_from(["reword", "remove_or_restore"]))
    def edit(self, item, how):
        self.team.change(how, self.position(item))

    @rule(item=ITEM)
    def waive_or_stop(self, item):
        self.team.waive_or_stop(self.position(item))

    @rule(include_safety=st.booleans())
    def accept(self, include_safety):
        self.team.accept(include_safety)

    def teardown(self):
        if hasattr(self, "team"):
            self.team.finish()


def test_long_histories():
    run_state_machine_as_test(
        LongHistory, settings=settings(max_examples=60, stateful_step_count=25, phases=["generate"])
    )
