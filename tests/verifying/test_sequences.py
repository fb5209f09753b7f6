"""Whatever a team does, in whatever order: no wrong ship, and no dead end.

OPIK_GATE_TEST_SEQUENCES sets how many sequences are played.
"""

import os
import re
from dataclasses import dataclass
from datetime import date

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from msgspec.structs import replace

from opik_gate.accepting.steps import list_what_it_forgives, store
from opik_gate.errors import Blocked, NothingToVerify
from opik_gate.opik_api.client import connect
from opik_gate.opik_api.runs import get_run
from opik_gate.opik_api.suites import get_suite
from opik_gate.policy.load import LoadedPolicy
from opik_gate.policy.model import PolicyDocument
from opik_gate.slack.memory import Memory
from opik_gate.slack.news import news_of
from opik_gate.verifying.steps import no_verdict, verify_target
from opik_gate.verifying.target import Target
from tests.seed import SeededSuite

SAFETY, PLAIN, STEADY = 0, 1, 2
ITEM = st.sampled_from([SAFETY, PLAIN, PLAIN, -1])  # -1 is the newest
BRANCH = st.sampled_from(["main"] * 3 + ["pr"])
TIMES = st.sampled_from([1, 2, 3, 6])
TROUBLE = st.sampled_from([None] * 2 + ["judge down", "app down", "one unjudged", "partial"])


@dataclass
class Made:
    id: str
    branch: str
    letters: dict
    accepted: bool = False
    with_safety: bool = False


class Team(RuleBasedStateMachine):
    def __init__(self, sandbox, opik):
        super().__init__()
        sandbox.reset()
        self.opik, self.suite = opik, SeededSuite(sandbox, items=[{"tags": ["safety"]}, {}, {}])
        self.broken, self.commit, self.branch = {}, 0, "main"
        self.made, self.waived, self.memory = [], set(), Memory()
        self.safety = {SAFETY}

    @initialize(
        commits=st.booleans(),
        growth=st.sampled_from(["compare", "compare", "block"]),
        recording=st.booleans(),
    )
    def set_up(self, commits, growth, recording):
        self.commits, self.recording = commits, recording
        self.keys = {"suite_growth": growth, "min_items": 1}
        self.run(), self.run()

    @rule(item=ITEM, letter=st.sampled_from("FFC"), branch=BRANCH, times=TIMES)
    def break_an_item(self, item, letter, branch, times):
        self.broken[self.position(item)], self.branch = letter, branch
        self.commit += 1
        self.run_again(None, times)

    @rule(branch=BRANCH, times=TIMES)
    def fix_everything(self, branch, times):
        self.broken, self.branch = {}, branch
        self.commit += 1
        self.run_again(None, times)

    @rule(item=ITEM, times=TIMES)
    def accept_a_failure_then_fix_it_then_break_it(self, item, times):
        self.break_an_item(item, "F", "main", 1)
        self.accept_the_newest(include_safety=True)
        self.fix_everything("main", 2)
        self.break_an_item(item, "F", "main", times)

    @rule(trouble=TROUBLE, times=TIMES)
    def run_again(self, trouble, times):
        for _ in range(times):
            self.run(trouble)
            self.check(self.verify())

    @rule(letter=st.sampled_from("FP"), safety=st.booleans())
    def capture(self, letter, safety):
        self.suite.grow([{"tags": ["safety"] if safety else []}])
        self.broken[self.position(-1)] = letter
        if safety:
            self.safety.add(self.position(-1))
        self.run_again(None, 2)

    @rule(item=ITEM)
    def reword(self, item):
        self.suite.reword(self.position(item))

    @rule(age=st.integers(0, 3))
    def delete_a_run(self, age):
        if age < len(self.made):
            self.suite.delete(self.made.pop(-1 - age).id)

    @rule(item=ITEM)
    def add_or_delete_a_waiver(self, item):
        self.waived ^= {self.position(item)}

    @rule(include_safety=st.booleans())
    def accept_the_newest(self, include_safety):
        if self.made:
            self.accept(self.made[-1], include_safety)

    @rule()
    def switch_recording(self):
        self.recording = not self.recording

    @rule(database_lost=st.booleans())
    def night(self, database_lost):
        target, listed = replace(self.target(), main_only=True), False
        try:
            result = verify_target(target, self.recording)
        except Blocked as error:
            result, listed = no_verdict(error, "", None, target), isinstance(error, NothingToVerify)
        self.check(result, main_only=True)
        memory = Memory() if database_lost else self.memory
        news = news_of(result, listed, memory, "slack", date(2030, 1, 1))
        if getattr(news.outcome, "change", "") == "recovered" and (
            hold := memory.told["slack"].hold
        ):
            letters = self.by_id(result.candidate.experiment_id).letters
            held = [n for n, id_ in enumerate(self.suite.item_ids) if id_[-8:] in hold.items]
            assert all(letters[position] == "P" for position in held)
        self.memory = news.once_delivered

    def teardown(self):
        """Healthy code ships within a few of the next steps that it is given."""
        if not hasattr(self, "keys"):
            return
        self.broken, self.branch, said = {}, "main", []
        self.commit += 1
        self.run()
        while (result := self.verify()).status != "ship":
            said.append(step := result.next_step)
            assert result.status != "hold"
            assert len(said) <= 3, said
            if offer := re.search(r"opik-gate accept (\S+) .* forgives", step):
                self.accept(self.by_id(offer[1]), include_safety=False)
            elif "Set `suite_growth: compare`" in step:
                self.keys["suite_growth"] = "compare"
            else:
                assert "Run the suite" in step, step
                self.run()

    def check(self, result, main_only=False):
        assert "Unexpected" not in (result.reason or "")
        if result.status != "ship":
            return
        of_main = [run for run in self.made if run.branch == "main"]
        candidate = self.by_id(result.candidate.experiment_id)
        assert candidate is (of_main if main_only and of_main else self.made)[-1]
        earlier = self.made[: self.made.index(candidate)]
        history = [run for run in earlier if run.branch == "main"]
        history = [*(history or earlier), candidate]
        for position, letter in candidate.letters.items():
            assert letter in "PFC"
            if letter == "P" or (position in self.waived and position not in self.safety):
                continue
            shown = [run for run in history if run.letters.get(position, "-") in "PFC"]
            letters = "".join(run.letters[position] for run in shown)
            since = shown[letters.rfind("PP") + 2 :] if "PP" in letters else shown
            forgiving = [run for run in since if run.accepted and run.letters[position] != "P"]
            assert forgiving or "PP" not in letters, (position, letters)
            assert position not in self.safety or any(run.with_safety for run in forgiving)

    def run(self, trouble=None):
        letters = {n: self.broken.get(n, "P") for n in range(len(self.suite.item_ids))}
        if trouble == "judge down":
            letters = {n: "C" if letter == "C" else "U" for n, letter in letters.items()}
        elif trouble == "app down":
            letters = dict.fromkeys(letters, "C")
        elif trouble:
            letters[PLAIN] = "-" if trouble == "partial" else "U"
        config = {"branch": self.branch} | ({"git_sha": f"c{self.commit}"} if self.commits else {})
        self.made.append(Made(self.suite.run(letters, metadata=config), self.branch, letters))

    def accept(self, run, include_safety):
        target = replace(self.target(), candidate=get_run(self.opik, run.id))
        try:
            result = store(target, list_what_it_forgives(target, "on purpose"), include_safety)
        except Blocked:
            return
        if result.status == "accepted":
            run.accepted, run.with_safety = True, include_safety

    def verify(self):
        try:
            return verify_target(self.target(), self.recording)
        except Blocked as error:
            return no_verdict(error, "", None, None)

    def target(self):
        details = {"reason": "known", "owner": "team", "expires": "2999-01-01"}
        waivers = [{"item": self.suite.item_ids[n]} | details for n in self.waived]
        policy = PolicyDocument(judge_validated=True, waivers=waivers, **self.keys)
        return Target(self.opik, get_suite(self.opik, self.suite.id, None), LoadedPolicy(policy), 0)

    def position(self, item):
        newest = len(self.suite.item_ids) - 1
        return item if item >= 0 else newest if newest > STEADY else PLAIN

    def by_id(self, run_id):
        return next(run for run in self.made if run.id == run_id)


def test_no_sequence_ships_a_regression_or_strands_healthy_code(sandbox):
    opik, sequences = connect(), int(os.environ.get("OPIK_GATE_TEST_SEQUENCES", 25))
    run_state_machine_as_test(
        lambda: Team(sandbox, opik),
        settings=settings(max_examples=sequences, stateful_step_count=12, phases=["generate"]),
    )
