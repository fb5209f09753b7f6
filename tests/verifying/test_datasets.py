"""Plain datasets, run by the real `opik.evaluate` and gated on their scores."""

from tests.helpers import as_json, assert_blocked, failed, ids, verify, write_policy
from tests.team import SCORES

POLICY = {"scores": SCORES, "min_items": 3, "latency_p90_max_increase": "off"}


def gate(team, *args, **policy):
    return verify(team.name, "--wait", 0, *args, **POLICY | policy)


def test_without_scores_the_blocker_lists_them_and_its_line_works(dataset_team):
    team = dataset_team
    team.evaluate(), team.evaluate()
    result = verify(team.name)
    assert_blocked(result, "have the scores equals_metric, made_up", '"equals_metric": 1')
    path = write_policy(min_items=3, pass_rate=0)
    path.write_text(path.read_text() + result["next_step"].split("`")[1])
    assert as_json("verify", team.name, "--wait", 0)["evidence"]["items"] == 4
    typo = gate(team, scores={"equals_metric": 1, "made_upp": 1})
    assert_blocked(typo, "has the score made_upp", "Correct `scores`")


def test_accept_history_and_the_nightly(dataset_team, prefect):
    team = dataset_team
    team.evaluate(), team.evaluate({"q0": "wrong"})
    held = team.evaluate({"q0": "wrong"})
    assert gate(team)["status"] == "hold"
    replayed = as_json("history", team.name, "--wait", 0)["runs"]
    assert [run["status"] for run in replayed] == ["listed", "hold", "hold"]
    assert as_json("nightly", "--wait", 0)["status"] == "hold"
    assert as_json("accept", held, "--reason", "x")["forgives"][0]["assertions"] == [
        "equals_metric ≥ 1"
    ]
    assert as_json("nightly", "--wait", 0)["status"] == "ship"
    write_policy(scores={"another_teams": 1})
    assert "another_teams" in as_json("nightly")["listed"][0]["why"]
    write_policy()
    assert_blocked(as_json("nightly"), "no test suite")


def test_every_criterion_applies(dataset_team):
    team = dataset_team
    team.evaluate(), team.evaluate({"q1": "wrong"}, cost=0.01)
    result = gate(team, subgroup_key="input")
    assert failed(result) == ["regressions", "safety", "pass_rate", "subgroups", "cost"]
    assert result["regressions"][0]["reason"] == "It scored 0."


def test_a_score_on_its_bound_passes_and_a_missing_one_is_unjudged(dataset_team):
    team = dataset_team
    team.evaluate(), team.evaluate(made_up={"q0": 0.2, "q2": None})
    result = gate(team)
    assert (result["status"], len(ids(result["review_items"]))) == ("needs_review", 1)
    stricter = gate(team, scores={"Made_Up": {"min": 0, "max": 0.19}})
    assert "It scored 0.2." in " ".join(item["why"] for item in stricter["review_items"])
