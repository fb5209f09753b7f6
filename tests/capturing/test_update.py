import json
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.helpers import SUITE, assert_blocked, assert_catches, capture, cli, failing, stored
from tests.seed import SeededSuite, production_trace

EXPECTED = ("--expected", "5 to 7 business days")


def test_an_update_changes_what_it_names_and_is_proven_again(sandbox, trace):
    first = capture(trace, *EXPECTED, "--tag", "safety", "--field", "team=a", "--intermittent")
    before = stored(sandbox)[0]
    assert_blocked(capture(trace, "--update", "--assert", "Says 24 hours"), "bad output passes")

    result = capture(first["url"], "--update", "--assert", "Says a week", "--tag", "Billing")

    [item] = stored(sandbox)
    assert (result["status"], result["proof"]) == ("updated", "fails_on_trace")
    assert result["item"] == first["item"] | {
        "assertions": ["Says a week"],
        "tags": ["billing", "safety"],
    }
    assert (item["tags"], item["data"]["team"]) == (["safety", "billing"], "a")
    assert [item[key] for key in ("description", "execution_policy")] == [
        before[key] for key in ("description", "execution_policy")
    ]
    assert capture(item["id"], "--update", "--field", "team=b")["item"]["assertions"] == [
        "Says a week"
    ]
    writes = sandbox.writes
    assert capture(trace, "--update", "--field", "team=b")["status"] == "exists"
    assert (sandbox.writes, stored(sandbox)[0]["data"]["team"]) == (writes, "b")


def test_an_intermittent_safety_item_must_pass_every_trial(sandbox, trace):
    capture(trace, *EXPECTED, "--tag", "safety", "--intermittent")
    assert stored(sandbox)[0]["execution_policy"] == {"runs_per_item": 3, "pass_threshold": 3}


def test_a_trace_that_was_added_in_the_ui_gets_assertions(sandbox, trace):
    added = {"trace_id": trace, "source": "trace", "evaluators": [], "tags": ["VIP"]}
    suite = SeededSuite(sandbox, SUITE, [added])
    data = suite.dataset.versions[-1].items[suite.item_ids[0]]["data"] = {"question": "refunds?"}
    result = capture(trace, *EXPECTED)
    [item] = stored(sandbox)
    assert (result["status"], result["proof"]) == ("updated", "fails_on_trace")
    assert (item["id"], item["data"], item["tags"]) == (
        suite.item_ids[0],
        data | {"on_source_trace": "fails"},
        ["VIP"],
    )
    assert_catches(lambda question: "24 hours", lambda question: "5 to 7 business days")


def test_the_link_opens_the_item_filtered_and_the_tags_are_shown(sandbox, trace):
    assert "Tags: safety" in cli("capture", trace, *EXPECTED, "--tag", "Safety").stdout
    result = capture(trace)
    [only] = json.loads(parse_qs(urlsplit(result["url"]).query)["filters"][0])
    assert (only["field"], only["operator"], only["value"]) == ("id", "=", result["item"]["id"])


@pytest.mark.parametrize("edit", [False, True], ids=["added", "edited"])
def test_what_an_older_opik_drops_of_another_writers_is_put_back(sandbox, trace, edit):
    sandbox.store.server_version = "2.1.24"
    suite = SeededSuite(sandbox, SUITE)
    base = dict(suite.dataset.versions[0].items)

    def both_start_from_v1(serve):
        suite.tag(0, "safety") if edit else suite.grow([{"tags": ["safety"]}])
        reply, ours = serve(), suite.dataset.versions[-1]
        ours.items = {i: one for i, one in ours.items.items() if i not in suite.item_ids} | base
        return reply

    sandbox.fault = failing("/datasets/items", both_start_from_v1, times=1, method="PUT")
    result = capture(trace, *EXPECTED)
    theirs = suite.item_ids[0 if edit else -1]
    assert result["status"] == "captured"
    assert f"Put back: {theirs}" in result["notes"][-1]
    assert suite.dataset.versions[-1].items[theirs]["tags"] == ["safety"]
    assert len(stored(sandbox)) == len(suite.item_ids) + 1


def test_an_update_keeps_the_users_own_history_and_an_edit_made_meanwhile(sandbox):
    *_, trace = (production_trace(sandbox, text, "wrong", thread_id="t") for text in "ab")
    own = {"source_trace_id": trace, "history": [{"role": "user", "content": "typed"}]}
    suite = SeededSuite(sandbox, SUITE, [{"data": own}])
    sandbox.fault = failing("/completions", lambda serve: suite.tag(0, "safety") or serve(), 1)
    assert capture(trace, "--update", "--tag", "billing")["status"] == "updated"
    [item] = stored(sandbox)
    assert (item["tags"], item["data"]["history"]) == (["safety", "billing"], own["history"])


def test_an_item_that_opik_may_have_masked_is_not_written_back(sandbox):
    suite = SeededSuite(sandbox, SUITE, [{"data": {"input": "mail [EMAIL]"}}])
    assert_blocked(capture(suite.item_ids[0], "--update", "--tag", "x"), "[EMAIL]", "edit it")
