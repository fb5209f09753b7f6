"""A team's doings, played on three suites at once, and what must hold after each."""

import re
from copy import deepcopy
from datetime import date

from opik_gate.decision.runs import Suite
from opik_gate.errors import Blocked
from opik_gate.opik_api.links import Links
from opik_gate.policy.load import LoadedPolicy
from opik_gate.policy.model import PolicyDocument
from opik_gate.verifying.explain import explain
from tests.decision.tables import TableSuite

MAIN = {"git_branch": "main"}
ELSEWHERE = [{"git_branch": "feature"}, MAIN | {"git_modified": "locally"}]


class Team:
    """`recorded` has verdicts on record and `bare` has none. `alone` never sees a branch."""

    def __init__(self, safety, trials=1, **keys):
        self.recorded = TableSuite(3, trials)
        self.recorded.cheap_trials = 0  # so that even a short history is read item by item
        if safety:
            self.recorded.tag(0, "safety")
        self.bare, self.alone = deepcopy(self.recorded), deepcopy(self.recorded)
        self.keys = {"judge_validated": True, "min_items": 1, "suite_growth": "compare"} | keys
        self.commits, self.waived, self.held, self.newest = 0, set(), set(), None
        self.policy = PolicyDocument(**self.keys)

    @property
    def suites(self):
        return self.recorded, self.bare, self.alone

    def run(self, outcomes, record=True, rerun=False):
        self.commits += not rerun
        config = MAIN | {"git_sha": f"main-{self.commits}"}
        [self.newest] = {suite.run(outcomes, metadata=config) for suite in self.suites}
        return self.check(record)

    def run_elsewhere(self, outcomes, where, accept):
        config = where | {"git_sha": f"other-{self.recorded.now}"}
        run, *_ = [suite.run(outcomes, metadata=config) for suite in self.suites]
        self.alone.delete(run)
        recorded = self.verify(self.recorded, record=True, main_only=False)
        assert of_items(recorded) == of_items(self.verify(self.bare, main_only=False))
        if accept:
            for suite in (self.recorded, self.bare):
                suite.accept(run, suite.item_ids)
            self.alone.now = self.bare.now
        self.check(record=False)

    def accept(self, include_safety=True):
        for suite in self.suites:
            suite.accept(self.newest, suite.item_ids if include_safety else ())
        [reading] = self.bare.read([self.bare.runs[self.newest]])
        self.held -= {id_ for id_, item in reading.items.items() if item.failing}
        self.held &= reading.items.keys()

    def change(self, how, *arguments):
        for suite in self.suites:
            getattr(suite, how)(*arguments)

    def waive_or_stop(self, position):
        self.waived ^= {str(position)}
        details = {"reason": "known", "owner": "team", "expires": date(2999, 1, 1)}
        waivers = [{"item": id_} | details for id_ in self.waived]
        self.policy = PolicyDocument(**self.keys, waivers=waivers)

    def verify(self, suite, record=False, main_only=True):
        try:
            return suite.verify(self.policy, record, main_only)
        except Blocked:
            return None

    def check(self, record):
        verdict, alone = (self.verify(suite, record) for suite in (self.recorded, self.alone))
        bare = self.verify(self.bare)
        # 1. Recording changes no item's verdict.
        assert of_items(verdict) == of_items(bare)
        # 3. Nothing done elsewhere changes main's.
        assert (of_items(verdict), status(verdict)) == (of_items(alone), status(alone))
        # 2. A held failure does not ship until it is fixed, waived or accepted.
        for one in filter(None, (verdict, bare)):
            c = one.comparison
            self.held -= {pair.id for pair in c.pairs if pair.passes}
            failing = {pair.id for pair in c.pairs if pair.candidate.failing and not pair.waived}
            assert one.status != "ship" or not self.held & failing
            self.held |= {pair.id for pair in c.regressions + c.safety_regressions}
        return verdict

    def finish(self):
        """4. Healthy code ships, at once or after the next step that it is given."""
        verdict = self.run({})
        if verdict.status != "ship":
            policy = LoadedPolicy(self.policy)
            step = explain(verdict, Suite("", "suite"), policy, Links("http://opik")).next_step
            assert re.search(f"opik-gate accept {self.newest} ", step), step
            self.accept(include_safety=False)
            assert self.check(record=True).status == "ship"
            assert self.run({}).status == "ship"


def status(verdict):
    return verdict and verdict.status


def of_items(verdict):
    """For each item that counts against the run: why."""
    if verdict is None:
        return None
    regressed = [pair for pair in verdict.comparison.pairs if pair.regressed]
    reviews = {one.item_id: one.why for one in verdict.review_items if one.item_id}
    return {pair.id: (pair.safety, pair.flaky) for pair in regressed}, reviews
