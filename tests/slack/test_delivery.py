import json
import re
from types import SimpleNamespace

import pytest
from msgspec.structs import asdict, replace

import opik_gate
from opik_gate.errors import Blocked, worth_retrying
from opik_gate.nightly.result import ListedSuite, NightResult, night_of
from opik_gate.sandbox.slack import BOT_TOKEN, CHANNEL, as_read, nodes, refusal
from opik_gate.sandbox.web import Reply, json_reply
from opik_gate.slack.blocks import details, digest
from opik_gate.slack.delivery import Slack
from opik_gate.slack.shareable import shareable
from tests.helpers import failing, write_policy
from tests.seed import SeededSuite, evaluators

LIVE = '<!channel> <@U1> <https://a.example|x> *b* "\\" @here '


def verdict(sandbox, name, outcomes=None, text="words", items=10, **policy):
    item = {
        "data": {"input": f"input {text}", "kind": f"kind {text}"},
        "evaluators": evaluators(text),
    }
    suite = SeededSuite(sandbox, name, [item] * items)
    suite.run(name=text), suite.run(outcomes, name=f"{text} 2")
    write_policy(subgroup_key="kind", **policy)
    return NightResult(**asdict(opik_gate.verify(name)))


def copies(result, count):
    return [
        replace(result, suite=replace(result.suite, name=f"{n} {result.suite.name}"))
        for n in range(count)
    ]


def assert_nothing_live(sandbox, message):
    assert not re.search(r"<|@here", message["text"])
    assert (message["mrkdwn"], message["unfurl_links"]) == (False, False)
    for node in nodes(message.get("blocks")):
        assert node.get("type") in (None, "rich_text", "rich_text_section", "text", "link")
        assert node.get("url", sandbox.url).startswith(sandbox.url)


@pytest.mark.parametrize("holds", [3, 150])
def test_200_suites_of_hostile_text_fit_with_every_hold_shown_or_counted(sandbox, webhook, holds):
    text = LIVE * 200
    held = verdict(
        sandbox, f"held {text}", dict.fromkeys(range(30), "F"), text, 40, slack_case_text=True
    )
    blocked = replace(held, status="blocked", reason=text, criteria=[], next_step=text)
    fine = verdict(sandbox, f"fine {text}", text=text)
    night = night_of(
        copies(held, holds)
        + copies(blocked, 40)
        + copies(fine, 160 - holds)
        + [ListedSuite(text, text)]
    )
    slack = Slack()
    for message in (
        digest(night, sandbox.url),
        *map(details, map(shareable, slack.wants_details(night))),
    ):
        slack.post(message)
        assert refusal(message.payload_without_blocks()) is None
        assert "<" not in message.payload_without_blocks()["text"]
    assert len(webhook.messages) == 11
    for message in webhook.messages:
        assert message["blocks"]
        assert_nothing_live(sandbox, message)
    read = as_read(webhook.messages[0])
    cut = re.search(r"and \d+ more \(.*?(\d+) hold", read)
    assert read.count(": hold ·") + (int(cut[1]) if cut else 0) == holds
    assert bool(cut) == (holds == 150) == (": blocked ·" not in read)
    assert "HOLD" in as_read(webhook.messages[1])


def test_twenty_suites_all_get_their_line_and_link(sandbox):
    night = night_of(copies(verdict(sandbox, "support-bot-regressions"), 20))
    assert json.dumps(digest(night, None).payload()).count('"link"') == 20


@pytest.mark.parametrize("case_text", [False, True])
def test_customers_words_reach_slack_only_on_request(sandbox, case_text):
    result = verdict(sandbox, "suite", {0: "F"}, slack_case_text=case_text)
    read = as_read(details(shareable(result)).payload())
    assert "Assertion: words" in read
    assert [text in read for text in ("input words", "contradicts", "kind words", "answer F")] == [
        case_text
    ] * 4
    assert read.splitlines()[1] == "❌ regressions: 1 (needs ≤ 0)"
    assert read.index("Assertion: words") < read.index("Passed: min_items, safety")


@pytest.mark.parametrize("case_text", [False, True])
def test_a_configs_values_stay_out_of_slack(suite, case_text):
    for side in ("old", "new"):
        suite.run(metadata={"git_sha": side, "llm": {"model": side}, "backend": f"planted {side}"})
    write_policy(slack_case_text=case_text)
    read = as_read(details(shareable(opik_gate.verify("suite"))).payload())
    assert all(text in read for text in ("git_sha: old → new", "llm.model: old → new", "backend"))
    assert "planted" not in read


def test_groups_and_people_are_mentioned_on_a_new_hold(sandbox):
    held = verdict(sandbox, "suite", {0: "F"}, slack_mention="S012AB3CD, U012AB3CD")
    assert "<!subteam^S012AB3CD> <@U012AB3CD>" in as_read(digest(night_of([held]), None).payload())


@pytest.mark.parametrize(
    ("reply", "passing"),
    [
        (Reply(404, b"no_service"), False),
        (Reply(200, b"<html>Sign in</html>"), False),
        (Reply(429, b"rate_limited", headers={"Retry-After": "0"}), True),
        (Reply(502, b""), True),
        ("drop", True),
    ],
)
@pytest.mark.parametrize("bot", [False, True])
def test_only_slacks_ok_is_a_delivery(sandbox, webhook, monkeypatch, bot, reply, passing):
    if bot:
        (
            monkeypatch.setenv("SLACK_BOT_TOKEN", BOT_TOKEN),
            monkeypatch.setenv("SLACK_CHANNEL", CHANNEL),
        )
        monkeypatch.setenv("SLACK_API_URL", f"{sandbox.url}/slack/api/")
    sandbox.fault = failing("/slack/", reply)
    with pytest.raises(Blocked) as error:
        Slack().post(digest(night_of([]), None))
    assert (worth_retrying(error.value), len(sandbox.requests)) == (passing, 1)


def test_refused_blocks_are_resent_as_text(sandbox, webhook):
    result = verdict(sandbox, "suite", {0: "F"})
    sandbox.fault = failing("/slack/", Reply(400, b"invalid_blocks"), times=1)
    Slack().post(details(shareable(result)))
    assert "HOLD" in webhook.messages[0]["text"]
    assert "blocks" not in webhook.messages[0]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"WEBHOOK_URL": "127.0.0.1/services/secret-path"}, "SLACK_WEBHOOK_URL is malformed"),
        ({"WEBHOOK_URL": "'{url}/secret-path'"}, "SLACK_WEBHOOK_URL is malformed"),
        ({"BOT_TOKEN": "xoxb-secret"}, "not fully set up"),
        ({"BOT_TOKEN": "xoxb secret", "CHANNEL": CHANNEL}, "SLACK_BOT_TOKEN is malformed"),
        ({"BOT_TOKEN": "xoxb-secret", "CHANNEL": CHANNEL}, "invalid_auth"),
        ({"BOT_TOKEN": BOT_TOKEN, "CHANNEL": "C404"}, "channel_not_found"),
    ],
)
def test_a_wrong_setting_is_named_and_not_quoted(sandbox, monkeypatch, settings, cause):
    for name, value in (settings | {"API_URL": "{url}/slack/api"}).items():
        monkeypatch.setenv(f"SLACK_{name}", value.format(url=sandbox.url))
    with pytest.raises(Blocked, match=cause) as error:
        Slack().post(digest(night_of([]), None))
    assert "secret" not in str(error.value.args)


@pytest.mark.parametrize("case_text", [False, True])
def test_an_exception_reaches_slack_only_on_request_and_never_with_a_key(sandbox, suite, case_text):
    suite.run({0: "C"})
    error = sandbox.store.traces[suite.traces(suite.run({0: "C"}), 0)[0]]["error_info"]
    error["message"] = "a customer's words, sent with sk-0123456789abcdef"
    write_policy(slack_case_text=case_text)
    read = as_read(details(shareable(opik_gate.verify("suite"))).payload())
    assert "never been tested" in read
    assert ("a customer's words, sent with [hidden]" in read, "customer" in read) == (
        case_text,
    ) * 2


def test_posts_are_a_second_apart_and_rate_limited_is_worth_retrying(sandbox, webhook, monkeypatch):
    pauses = []
    monkeypatch.setattr("opik_gate.slack.delivery.SECONDS_BETWEEN_POSTS", 1)
    monkeypatch.setattr(
        "opik_gate.slack.delivery.time", SimpleNamespace(sleep=pauses.append, monotonic=lambda: 5)
    )
    for name, value in {
        "BOT_TOKEN": BOT_TOKEN,
        "CHANNEL": CHANNEL,
        "API_URL": f"{sandbox.url}/slack/api",
    }.items():
        monkeypatch.setenv(f"SLACK_{name}", value)
    slack, message = Slack(), digest(night_of([]), None)
    slack.post(message)
    sandbox.fault = failing("/slack/", json_reply({"ok": False, "error": "rate_limited"}))
    with pytest.raises(Blocked) as error:
        slack.post(message)
    assert (pauses, worth_retrying(error.value)) == ([0, 1], True)

    held, fine = (
        verdict(sandbox, "held", {0: "F"}),
        replace(verdict(sandbox, "fine"), first_night=True),
    )
    assert slack.wants_details(night_of([*copies(fine, 200), held])) == [held]
    assert len(slack.wants_details(night_of(copies(held, 200)))) == 20


def test_an_untrusted_certificate_is_named(untrusted_url, monkeypatch):
    monkeypatch.setenv("SLACK_WEBHOOK_URL", f"{untrusted_url}/slack/secret")
    with pytest.raises(Blocked, match="certificate") as error:
        Slack().post(digest(night_of([]), None))
    assert "SSL_CERT_FILE" in error.value.next_step
