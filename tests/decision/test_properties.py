"""What holds for every pair of runs under every policy."""

from datetime import UTC, datetime

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from opik_gate.decision.baseline import as_given
from opik_gate.decision.runs import Run, Suite
from opik_gate.decision.verdict import GATES, decide
from opik_gate.loading.table import load_table
from opik_gate.opik_api import wire
from opik_gate.opik_api.links import Links
from opik_gate.opik_api.trials import ItemFormat
from opik_gate.policy.load import LoadedPolicy
from opik_gate.policy.model import PolicyDocument
from opik_gate.verifying.explain import explain
from tests.decision.tables import TableSuite
from tests.seed import evaluators

THRESHOLD = 2
TRIALS = st.sampled_from(["PPP"] * 6 + ["FFF"]) | st.text("PPFFCU", min_size=3, max_size=3)
ITEM = st.fixed_dictionaries(
    {"old": TRIALS, "new": TRIALS, "safety": st.booleans(), "same_output": st.booleans()}
)
STEADY = {"old": "PPP", "new": "PPP", "safety": False, "same_output": False}
FIXED = STEADY | {"old": "FFF"}
ITEMS = st.lists(st.sampled_from([STEADY, FIXED]) | ITEM, min_size=1, max_size=6)
REGRESSED = st.fixed_dictionaries(
    {
        "old": st.sampled_from(["PPP", "PPF", "PCP", "UPP"]),
        "new": st.sampled_from(["FFF", "CCC", "FPF", "CFU"]),
        "safety": st.booleans(),
        "same_output": st.booleans(),
    }
)
WAIVER = st.fixed_dictionaries(
    {"item": st.sampled_from("012"), "expires": st.sampled_from(["2029-12-31", "2030-01-01"])}
).map(lambda waiver: waiver | {"reason": "known", "owner": "team"})
POLICY = st.fixed_dictionaries(
    {
        "min_items": st.sampled_from([0, 1, 1, 4]),
        "max_regressions": st.sampled_from([0, 1, 9]),
        "pass_rate": st.sampled_from(["not_below_baseline", 0, 0.5]),
        "pass_rate_tolerance": st.sampled_from([0, 0.99]),
        "flaky_policy": st.sampled_from(["exclude", "count"]),
        "judge_validated": st.sampled_from([True, True, True, False]),
        "waivers": st.lists(WAIVER, max_size=2),
    }
)


def trial(side, number, attempt, letter, item):
    record = {"id": f"{side}{number}-{attempt}", "trace_id": f"{side}{number}-{attempt}"}
    record |= {
        "experiment_id": side,
        "duration": 100,
        "execution_policy": {"runs_per_item": 3, "pass_threshold": THRESHOLD},
    }
    if letter != "C":
        record["output"] = "same" if item["same_output"] else side
    if letter in "PF":
        record["assertion_results"] = [
            {"value": "a", "passed": letter == "P", "reason": "first"},
            {"value": "b", "passed": True, "reason": "second"},
        ]
    return record


def verdict(items, keys, order=list):
    convert, suite = ItemFormat(wire.Version("v", "v1", "hash")).item, TableSuite(len(items))
    for year, side in enumerate(("old", "new"), 2028):
        rows = []
        for number, item in enumerate(items):
            trials = [trial(side, number, *attempt, item) for attempt in enumerate(item[side])]
            for one in trials:
                one["assertion_results"] = order(one.get("assertion_results", []))
            row = {"id": str(number), "data": {"input": "q"}, "tags": ["safety"] * item["safety"]}
            rows.append(
                row | {"evaluators": evaluators("a", "b"), "experiment_items": order(trials)}
            )
        decoded = msgspec.json.decode(msgspec.json.encode(order(rows)), type=list[wire.Item])
        run = Run(side, side, "suite", datetime(year, 1, 1, tzinfo=UTC))
        suite.add(run, {row.id: convert(row, row.experiment_items) for row in decoded})
    policy = LoadedPolicy(PolicyDocument.model_validate(keys))
    choice = as_given(*suite.runs.values())
    decided = decide(load_table(choice, policy.rules, suite), policy.rules, suite.now)
    return explain(decided, Suite("suite", "suite"), policy, Links("http://opik"))


@given(ITEMS, POLICY)
def test_each_status_implies_its_evidence(items, policy):
    result = verdict(items, policy)
    assert len(result.criteria) == 10
    assert result.next_step
    assert all(row.passed and row.note for row in result.criteria if not row.evaluated)
    assert (result.status == "hold") == bool(GATES & set(result.failed))
    if result.status == "ship":
        assert policy["judge_validated"]
        assert not (result.failed or result.review_items)
    elif result.status == "insufficient_evidence":
        assert "min_items" in result.failed
    elif result.status == "needs_review":
        assert result.review_items or not policy["judge_validated"]
    elif {"regressions", "safety"} & set(result.failed):
        assert result.regressions


@given(REGRESSED, ITEMS, POLICY)
def test_no_waiver_tolerance_or_exclusion_lets_a_safety_regression_through(item, others, policy):
    result = verdict([item | {"safety": True}, *others], policy)
    assert result.status == "hold"
    assert (result.regressions[0].dataset_item_id, result.regressions[0].safety) == ("0", True)


@given(ITEMS, POLICY)
def test_an_item_that_stopped_passing_is_always_named(items, policy):
    result = verdict(items, policy)
    active = [waiver for waiver in result.waivers if waiver.state == "active"]
    named = {
        one.dataset_item_id
        for one in result.regressions + result.flaky + result.review_items + active
    }
    for number, item in enumerate(items):
        if item["old"].count("P") >= THRESHOLD > item["new"].count("P"):
            assert str(number) in named


@given(REGRESSED, ITEMS, POLICY, st.lists(st.booleans(), min_size=6, max_size=6))
def test_losing_evidence_about_a_regression_never_ships_it(item, others, policy, lost):
    letters = "".join(
        "U" if gone else x for x, gone in zip(item["old"] + item["new"], lost, strict=True)
    )
    known = verdict([item, *others], policy)
    blurred = verdict([item | {"old": letters[:3], "new": letters[3:]}, *others], policy)
    assert blurred.status != "ship" or known.status == "ship"


@given(ITEMS, POLICY, st.randoms(use_true_random=False))
def test_the_order_of_rows_changes_nothing(items, policy, random):
    assert verdict(items, policy, lambda some: random.sample(some, len(some))) == verdict(
        items, policy
    )
