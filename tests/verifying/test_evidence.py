"""What a report shows of a hold's cause."""

import json
import time

import pytest

from tests.helpers import SAFETY, assert_blocked, cli, verify, write_policy
from tests.seed import SeededSuite, evaluators

cases = pytest.mark.parametrize


def shown():
    write_policy()
    return cli("verify", "suite", COLUMNS="200").stdout


def test_a_regression_shows_its_last_passing_output_and_its_failing_one(suite):
    passed = suite.run(output="5 days", model="big", name="good")
    suite.run({0: "F"}, output="a day")
    newest = suite.run({0: "F"}, output="24 hours " * 1000)
    [case] = verify()["regressions"]
    assert (case["baseline_output"], len(case["candidate_output"])) == ("5 days", 500)
    assert case["url"].endswith(f"%22{passed}%22%2C%22{newest}%22%5D&row={suite.item_ids[0]}")
    assert "Before: 5 days\n    Now: 24 hours 24" in shown()
    assert "What changed since good (1)\n  models called: big → gpt-4o-mini" in shown()


def test_what_differs_between_the_runs_is_named_and_no_key_is(suite):
    def run(sha, model, prompt, **config):
        prompts = [{"id": prompt, "prompt_name": "system", "version_number": prompt}]
        config |= {"git_sha": sha, "same": 1, "prompts": {"system": f"text {prompt}"}}
        return suite.run(model=model, metadata=config, prompt_versions=prompts)

    ids = (
        run("a", "big", "v1", llm={"top_k": 3, "api_key": "old-planted"}),
        run("b", "small", "v2", llm={"top_k": 5, "api_key": "new-planted"}, cache=True),
    )
    assert [tuple(one.values()) for one in verify()["differences"]] == [
        ("models", "called", "big", "small"),
        ("prompt", "system", "v1", "v2"),
        ("config", "cache", None, "true"),
        ("config", "git_sha", "a", "b"),
        ("config", "llm.api_key", "[hidden]", "[hidden]"),
        ("config", "llm.top_k", "3", "5"),
    ]
    assert all(text in shown() for text in ("models called: big → small", *ids))


def test_a_change_that_loosens_its_own_gate_is_shown(suite):
    suite.run(), suite.run()
    verify("suite", "--record")
    suite.run({0: "F"})
    waiver = {"item": suite.item_ids[1], "reason": "why", "owner": "team", "expires": "2099-01-01"}
    tools = {"pay": {"returns": "a customer's name"}}
    result = verify(max_regressions=1, tools=tools, waivers=[waiver])
    assert [tuple(one.values()) for one in result["differences"]] == [
        ("policy", "max_regressions", "0", "1"),
        ("policy", "tools.pay", None, "new"),
        ("policy", f"waivers.{suite.item_ids[1]}", None, "new"),
    ]


def test_no_kind_of_key_in_a_config_is_shown(suite):
    for value in ("planted-1", "planted-2"):
        names = ("secret_key", "accessToken", "azure_openai_key", "db_pass", "max_tokens")
        config = {"headers": {"Authorization": value}, "dbs": [{"password": value}]}
        config |= {
            "store": f"Server=x;Password={value};",
            "feed": f"https://a.example?token={value}",
        }
        suite.run(metadata=dict.fromkeys(names, value) | config)
    assert [d["name"] for d in verify()["differences"] if "planted" in str(d)] == ["max_tokens"]


def test_regressions_on_one_assertion_stand_together(sandbox):
    items = [{"evaluators": evaluators(text)} for text in ["Is polite"] * 9 + ["Cites", "Is brief"]]
    suite = SeededSuite(sandbox, items=items)
    suite.run(), suite.run({0: "F", 1: "F", 2: "F", 3: "C", 9: "F"})
    text = shown()
    assert "Regressions (3)\n  Each fails: Is polite" in text
    assert "More regressions (2)" in text
    assert "The application crashed. KeyError: 'input'" in text


def fail_the_judge(sandbox, traces):
    error = {"exception_type": "AuthError", "message": "Incorrect API key provided: planted-key-1"}
    for span in (span for trace in traces for span in sandbox.store.spans[trace].values()):
        if span["name"] == "llm_judge":
            span["error_info"] = error


def test_a_failed_judge_shows_its_error_with_the_key_masked(sandbox, suite):
    masked = "AuthError: Incorrect API key provided: [hidden]"
    suite.run()
    fail_the_judge(sandbox, suite.traces(some := suite.run({0: "U"}), 0))
    assert masked in verify()["review_items"][0]["why"]
    suite.delete(some)
    fail_the_judge(sandbox, suite.traces(suite.run(default="U")))
    assert_blocked(verify(), masked)


def test_a_hold_gives_the_commands_that_end_it(sandbox):
    suite = SeededSuite(sandbox, items=[SAFETY] + [{}] * 11)
    suite.run()
    run = suite.run({0: "F", 1: "F"})
    waive, accept = verify()["ways_out"]
    assert f"`opik-gate waive {suite.item_ids[1]} --reason" in waive
    assert (f"accept {run} " in accept, "--include-safety" in accept) == (True, True)
    assert verify(must_pass_tags="safety")["ways_out"] == []


def test_an_image_in_the_input_hides_no_judge_flip_and_one_in_the_answer_makes_none(sandbox, suite):
    runs = (
        suite.run(output="[output-attachment-1-17.png]"),
        suite.run({0: "F"}, output="[output-attachment-1-18.png]"),
    )
    assert verify()["status"] == "hold"
    for trace in suite.traces(runs[0]) + suite.traces(runs[1]):
        shown = sandbox.store.traces[trace]["output"]
        shown["input"], shown["output"] = shown["output"], "A cat"
    sandbox.store.cache.clear()
    assert verify()["status"] == "needs_review"


@cases("kind", ["no key", "one unreadable reply", "no cost and an item with no assertions"])
def test_a_fresh_run_that_is_final_is_read_once(sandbox, kind):
    suite = SeededSuite(sandbox, items=[{"evaluators": []}] + [{}] * 11)
    options = {"no key": {"default": "U"}, "one unreadable reply": {"outcomes": {1: "U"}}}
    suite.run(cost=0), suite.run(cost=0)
    run = suite.run(at=time.time() - 10, cost=0, **options.get(kind, {}))
    assert verify()["status"] != "blocked"
    reads = [r for r in sandbox.requests if run in json.dumps(r.query) and "/items" in r.path]
    assert len(reads) == 1


def test_an_evaluator_that_cannot_be_read_leaves_its_item_undecided(suite):
    suite.run(), suite.run()
    item = suite.dataset.versions[-1].items[suite.item_ids[0]]
    item["evaluators"] = [*item["evaluators"], {"type": "llm_judge", "config": {"schema": "?"}}]
    suite.store.cache.clear()
    assert [one["dataset_item_id"] for one in verify()["review_items"]] == suite.item_ids[:1]
