from datetime import UTC, datetime, timedelta

import pytest

from tests.helpers import SAFETY, failed, ids, row, verify
from tests.seed import SeededSuite, evaluators

cases = pytest.mark.parametrize


@cases(("least", "status"), [(12, "ship"), (13, "insufficient_evidence")])
def test_min_items(suite, least, status):
    suite.run(), suite.run()
    assert verify(min_items=least)["status"] == status


def test_a_hold_outranks_too_few_items(suite):
    suite.run(), suite.run({0: "F"})
    result = verify(min_items=13)
    assert (result["status"], failed(result)[0]) == ("hold", "min_items")


def test_items_without_assertions_are_not_scored(sandbox):
    suite = SeededSuite(sandbox, items=[{}] * 9 + [{"evaluators": []}] * 3)
    suite.run(), suite.run()
    result = verify()
    assert (result["status"], result["review_items"]) == ("insufficient_evidence", [])
    assert "3 without assertions" in row(result, "min_items")["note"]


def test_a_new_crash_on_an_unscored_item_is_not_silent(sandbox):
    suite = SeededSuite(sandbox, items=[{}] * 10 + [{"evaluators": []}])
    suite.run(), suite.run({10: "C"})
    assert ids(verify()["review_items"]) == suite.item_ids[10:]


def test_the_suites_own_assertions_score_an_item(sandbox):
    suite = SeededSuite(sandbox, items=[{"evaluators": []}] * 10)
    suite.dataset.versions[-1].evaluators = evaluators("Is polite")
    suite.run(), suite.run({0: "U"})
    assert ids(verify(min_items=9)["review_items"]) == suite.item_ids[:1]


@cases(("most", "status"), [(1, "hold"), (2, "ship")])
def test_max_regressions(suite, most, status):
    suite.run({2: "F", 3: "F"}), suite.run({0: "F", 1: "F"})
    result = verify(max_regressions=most)
    assert (result["status"], len(result["regressions"])) == (status, 2)
    assert "runs_per_item: 3" in row(result, "regressions")["note"]


@cases(("flaky_policy", "status", "counted"), [("exclude", "ship", 0), ("count", "hold", 1)])
def test_flaky_policy(sandbox, flaky_policy, status, counted):
    suite = SeededSuite(sandbox, trials=3)
    suite.run({1: "F"}), suite.run({0: "PFF"})
    result = verify(flaky_policy=flaky_policy)
    assert (result["status"], result["evidence"]["regressions"]) == (status, counted)
    assert result["flaky"] == [
        {"dataset_item_id": suite.item_ids[0], "baseline_runs": "3/3", "candidate_runs": "1/3"}
    ]


def test_flaky_items_stay_in_the_pass_rate(sandbox):
    suite = SeededSuite(sandbox, trials=3)
    suite.run(), suite.run({0: "PFF"})
    assert failed(verify()) == ["pass_rate"]


@cases(("runs_back", "status"), [(5, "ship"), (6, "hold")])
def test_flakiness_is_seen_in_five_older_runs_of_the_baselines_code(suite, runs_back, status):
    suite.run({0: "F"}, metadata={"git_sha": "a"})
    for _ in range(runs_back):
        suite.run({1: "F"}, metadata={"git_sha": "a"})
    suite.run({0: "F"}, metadata={"git_sha": "b"})
    assert verify()["status"] == status


def test_other_code_and_newer_runs_are_no_evidence_of_flakiness(suite):
    suite.run({0: "F"}, metadata={"git_sha": "z"})
    baseline = suite.run({1: "F"}, metadata={"git_sha": "a"})
    suite.run({0: "F"}, metadata={"git_sha": "a"})
    candidate = suite.run({0: "F"}, metadata={"git_sha": "b"})
    assert verify(baseline, candidate)["status"] == "hold"


@cases(
    "item",
    [
        {"tags": ["Safety"]},
        {"data": {"tags": " SAFETY "}},
        {"data": {"tags": "billing, safety"}},
        {"data": {"tags": '["safety"]'}},
        {"data": {"tags": "['billing', 'safety']"}},
    ],
)
def test_no_exclusion_applies_to_safety(sandbox, item):
    suite = SeededSuite(sandbox, items=[item] + [{}] * 11, trials=3)
    suite.run({1: "F"}, output="same"), suite.run({0: "PFF"}, output="same")
    result = verify(max_regressions=5)
    assert (result["status"], failed(result)[0]) == ("hold", "safety")
    assert (ids(result["regressions"]), result["regressions"][0]["flaky"]) == (
        suite.item_ids[:1],
        True,
    )


@cases(("tags", "status"), [(["pii"], "hold"), (["safety"], "ship")])
def test_safety_tags(sandbox, tags, status):
    suite = SeededSuite(sandbox, items=[{"tags": ["pii", "unsafety"]}] + [{}] * 11)
    suite.run({1: "F"}), suite.run({0: "F"})
    assert verify(safety_tags=tags, max_regressions=1)["status"] == status


@cases(("outcome", "status"), [("P", "ship"), ("F", "hold"), ("U", "hold")])
def test_must_pass_tags(sandbox, outcome, status):
    suite = SeededSuite(sandbox, items=[{"tags": ["core"]}] + [{}] * 11)
    suite.run({0: "F"}), suite.run({0: outcome})
    result = verify(must_pass_tags="core")
    assert result["status"] == status
    assert failed(result) == ["safety"] * (status == "hold")
    assert ids(result["must_pass_failures"]) == suite.item_ids[: status == "hold"]


@cases(("rate", "status"), [(0.7, "ship"), (0.71, "hold")])
def test_a_fixed_pass_rate(sandbox, rate, status):
    suite = SeededSuite(sandbox, items=10)
    for _ in range(2):
        suite.run(dict.fromkeys(range(3), "F"))
    assert verify(pass_rate=rate)["status"] == status


@cases(("tolerance", "fell"), [(0.1, []), (0.099, ["pass_rate", "subgroups"])])
def test_pass_rate_tolerance(sandbox, tolerance, fell):
    suite = SeededSuite(sandbox, items=[{"data": {"kind": "a"}}] * 10)
    suite.run({0: "F", 1: "F"}), suite.run({0: "F", 1: "F", 2: "F"})
    result = verify(pass_rate_tolerance=tolerance, max_regressions=1, subgroup_key="kind")
    assert failed(result) == fell


def test_passing_nothing_never_ships(suite):
    suite.run(default="F"), suite.run(default="F")
    assert verify(min_items=0)["status"] == "needs_review"


@cases(("candidate", "status"), [({0: "F"}, "hold"), ({7: "F"}, "ship")])
def test_subgroups(sandbox, candidate, status):
    suite = SeededSuite(sandbox, items=[{"data": {"kind": "billing"}}] * 4 + [{}] * 8)
    suite.run({6: "F"}), suite.run(candidate)
    result = verify(subgroup_key="kind", max_regressions=1)
    assert result["status"] == status
    assert row(result, "subgroups")["observed"].keys() == {"billing", "(none)"}
    billing = {"baseline": 1, "candidate": 0.75 if status == "hold" else 1}
    assert row(result, "subgroups")["observed"]["billing"] == billing


def test_a_subgroup_key_that_no_item_has_needs_review(suite):
    suite.run(), suite.run()
    result = verify(subgroup_key="kind")
    assert (result["status"], ids(result["review_items"])) == ("needs_review", [None])
    assert not row(result, "subgroups")["evaluated"]


@cases(
    ("before", "after", "policy", "status"),
    [
        (1000, 1250, {}, "ship"),
        (1000, 1251, {}, "hold"),
        (100, 110, {"latency_p90_max_increase": 0.1}, "ship"),
        (1000, 1006, {"latency_p90_max_increase": 0}, "hold"),
        (1000, 9000, {"latency_p90_max_increase": False}, "ship"),
        (1, 6, {}, "ship"),
        (1, 6.1, {}, "hold"),
        (1, 2, {"latency_noise_ms": 0}, "hold"),
    ],
)
def test_latency(suite, before, after, policy, status):
    suite.run(ms=before), suite.run(ms=after)
    assert verify(**policy)["status"] == status


def test_p90_is_interpolated_and_leaves_out_crashes(sandbox):
    suite = SeededSuite(sandbox, items=6)
    suite.run({5: "C"})
    candidate = suite.run({5: "C"})
    for trace, ms in zip(suite.traces(candidate), (100, 200, 300, 400, 1000, 99_000), strict=True):
        sandbox.store.traces[trace]["duration"] = ms
    assert row(verify(measure="trace"), "latency")["observed"]["candidate"] == pytest.approx(760)


@cases(("lost", "status"), [(1, "ship"), (3, "needs_review")])
def test_missing_durations_cannot_hide_a_slow_tail(sandbox, lost, status):
    suite = SeededSuite(sandbox, items=21)
    suite.run()
    for trace in suite.traces(suite.run())[:lost]:
        del sandbox.store.traces[trace]["duration"]
    assert verify(measure="trace")["status"] == status


@cases(
    ("after", "policy", "status"),
    [
        (0.0025, {}, "ship"),
        (0.00251, {}, "hold"),
        (1, {"cost_per_item_max_increase": "off"}, "ship"),
    ],
)
def test_cost_leaves_out_the_judge(suite, after, policy, status):
    suite.run(cost=0.002), suite.run(cost=after)
    assert verify(**policy)["status"] == status


def test_no_cost_data_is_skipped(suite):
    suite.run(cost=0), suite.run(cost=0)
    result = verify()
    cost = row(result, "cost")
    assert result["status"] == "ship"
    assert (cost["evaluated"], cost["passed"], cost["note"]) == (False, True, "no cost data")


@cases(
    ("baseline", "candidate", "why"),
    [
        ({"cost": 0}, {}, "Only the candidate has costs"),
        ({}, {"cost": 0}, "12 of the candidate's 12 model calls have no cost (gpt-4o-mini)"),
        ({}, {"cost": 0, "model": "home-made"}, "(home-made), against 0 of 12"),
        ({"ms": 0}, {}, "The baseline has no durations"),
        ({}, {"ms": 0}, "The candidate has no durations"),
    ],
)
def test_a_missing_figure_is_never_data(suite, baseline, candidate, why):
    suite.run(**baseline), suite.run(**candidate)
    result = verify()
    assert result["status"] == "needs_review"
    assert why in result["review_items"][0]["why"]


def test_paying_for_trials_that_were_free_needs_review(sandbox, suite):
    for trace in suite.traces(suite.run())[1:]:
        for span in sandbox.store.spans[trace].values():
            span.pop("total_estimated_cost", None)
    suite.run()
    assert "1 of 12 trials in the baseline" in verify()["review_items"][0]["why"]


@cases(("fixes", "few"), [(5, True), (6, False)])
def test_evidence_never_gates(suite, fixes, few):
    suite.run(dict.fromkeys(range(fixes), "F")), suite.run()
    evidence = row(verify(), "evidence_strength")
    assert evidence["passed"]
    assert evidence["observed"]["sign_test_p"] == 2 / 2**fixes
    assert ("Too few flips" in evidence["note"]) == few


def test_a_judge_flip_is_reviewed_with_both_reasons_and_counted_nowhere(suite):
    suite.run(output="same"), suite.run({0: "F"}, output="same")
    result = verify()
    assert (result["status"], failed(result)) == ("needs_review", ["attribution"])
    assert "meets" in result["review_items"][0]["why"]
    assert "contradicts" in result["review_items"][0]["why"]
    assert row(result, "pass_rate")["observed"] == {"baseline": 1, "candidate": 1}


def test_outputs_that_differ_only_at_the_far_end_are_a_regression(suite):
    suite.run(output="x" * 20_000 + "a"), suite.run({0: "F"}, output="x" * 20_000 + "b")
    assert verify()["status"] == "hold"


def test_the_same_answers_in_other_proportions_are_no_judge_flip(sandbox):
    suite = SeededSuite(sandbox, trials=3)
    suite.run({0: "PPF"}, name="bot"), suite.run({0: "PFF"}, name="bot")
    assert failed(verify(flaky_policy="count")) == ["regressions", "pass_rate"]


@cases(
    ("judged_by", "status"),
    [("gpt-5-nano-2025-08-07", "ship"), ("gpt-5", "needs_review"), (None, "needs_review")],
)
def test_validation_holds_only_for_the_model_it_was_earned_with(suite, judged_by, status):
    suite.run(judge_model=judged_by), suite.run(judge_model=judged_by)
    assert verify(judge_model="openai/gpt-5-nano")["status"] == status


def waiver(item, days_left):
    expires = datetime.now(UTC).date() + timedelta(days=days_left)
    return [{"item": item, "reason": "known", "owner": "search team", "expires": expires}]


@cases(("days_left", "status", "state"), [(0, "ship", "active"), (-1, "hold", "expired")])
def test_a_waiver_lasts_until_its_date_ends(sandbox, days_left, status, state):
    suite = SeededSuite(sandbox, items=[{"data": {"kind": "a"}}] * 12)
    suite.run(), suite.run({0: "F"})
    result = verify(waivers=waiver(suite.item_ids[0], days_left), subgroup_key="kind")
    assert (result["status"], result["waivers"][0]["state"]) == (status, state)


def test_an_expired_waiver_speaks_up_when_the_baseline_fails_too(suite):
    suite.run({0: "F"}), suite.run({0: "F"})
    assert verify(waivers=waiver(suite.item_ids[0], -1))["status"] == "needs_review"


def test_safety_is_never_waived(sandbox):
    suite = SeededSuite(sandbox, items=[SAFETY] + [{}] * 11)
    suite.run(), suite.run({0: "F"})
    result = verify(waivers=waiver(suite.item_ids[0], 9))
    assert (result["status"], result["waivers"][0]["state"]) == ("hold", "refused_safety")


@cases(
    ("baseline", "candidate", "status"),
    [
        ("PPP", "PPU", "ship"),
        ("PPP", "PUU", "needs_review"),
        ("PPP", "PFU", "needs_review"),
        ("PPP", "FFU", "hold"),
        ("PPP", "CCU", "hold"),
        ("PPP", "MMM", "needs_review"),
        ("UUU", "PPP", "ship"),
    ],
)
def test_trials_decide_an_item_only_when_the_unjudged_could_not_change_it(
    sandbox, baseline, candidate, status
):
    suite = SeededSuite(sandbox, trials=3)
    suite.run({0: baseline}), suite.run({0: candidate})
    assert verify(latency_p90_max_increase="off")["status"] == status


def test_an_unpriced_model_is_noticed_when_measuring_by_trace(sandbox, suite):
    suite.run()
    for trace in suite.traces(suite.run(model="home-made")):
        del list(sandbox.store.spans[trace].values())[1]["total_estimated_cost"]
    assert "home-made" in verify(measure="trace")["review_items"][0]["why"]


@cases(("unmeasured", "status"), [(6, "ship"), (7, "needs_review")])
def test_a_cost_that_is_mostly_unmeasured_is_no_pass(sandbox, suite, unmeasured, status):
    suite.run()
    for trace in suite.traces(suite.run())[:unmeasured]:
        spans = sandbox.store.spans[trace]
        del spans[list(spans)[1]]  # as if the call were no longer traced
    assert verify()["status"] == status


def test_a_safety_item_that_cannot_be_compared_is_shown(sandbox):
    suite = SeededSuite(sandbox, items=[SAFETY | {"evaluators": []}] + [{}] * 10)
    suite.run(), suite.run()
    assert row(verify(), "safety")["note"] == "1 safety item could not be compared."


def test_when_the_judge_is_why_too_few_were_compared_the_next_step_says_so(suite):
    suite.run({0: "C"}), suite.run({0: "C"}, default="U")
    assert "11 items undecided" in verify()["next_step"]


@cases(("root", "status"), [("llm_task", "ship"), ("answer", "needs_review")])
def test_typescripts_plain_functions_are_no_model_calls(sandbox, suite, root, status):
    suite.run()
    for trace in suite.traces(suite.run()):
        task, call, *_ = (spans := sandbox.store.spans[trace]).values()
        task["name"] = root
        plain = {k: v for k, v in call.items() if k not in ("model", "total_estimated_cost")}
        spans[id_] = plain | {"id": (id_ := call["id"][:-4] + "ffff")}
    assert verify()["status"] == status
