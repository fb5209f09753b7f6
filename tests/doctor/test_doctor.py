import pytest

from opik_gate.sandbox.slack import BOT_TOKEN, CHANNEL
from opik_gate.sandbox.web import refuse
from tests.helpers import as_json, cli, failing, write_policy
from tests.seed import SeededSuite

cases = pytest.mark.parametrize
JUDGE = {"judge_model": "openai/gpt-5.4-mini"}


@pytest.fixture
def healthy(suite, webhook):
    suite.run(), suite.run(metadata={"git_sha": "b"})
    write_policy(**JUDGE)


def unwell(*args):
    checks = as_json("doctor", *args)["checks"]
    return [
        (c["name"], c["state"], f"{c['found']} {c['remedy']}") for c in checks if c["state"] != "ok"
    ]


@cases("bot", [False, True])
def test_a_healthy_set_up_passes_and_posts_only_when_asked(sandbox, healthy, monkeypatch, bot):
    if bot:
        (
            monkeypatch.setenv("SLACK_BOT_TOKEN", BOT_TOKEN),
            monkeypatch.setenv("SLACK_CHANNEL", CHANNEL),
        )
        monkeypatch.setenv("SLACK_API_URL", f"{sandbox.url}/slack/api")
    result = as_json("doctor")
    assert [(one["name"], one["state"]) for one in result["checks"]] == [
        (name, "ok") for name in ("Opik", "Policy", "Slack", "Prefect", "Judge", "Waivers", "suite")
    ]
    assert (sandbox.slack.messages, sandbox.writes) == ([], 0)
    assert "0 faults" in cli("doctor", "--post").stdout
    assert len(sandbox.slack.messages) == 1


WAIVER = {
    "item": "01a2d74f-a458-7078-801a-ee8389cb04cb",
    "reason": "r",
    "owner": "o",
    "expires": "2999-01-01",
}


@cases(
    ("environment", "policy", "name", "state", "words"),
    [
        ({"OPIK_URL_OVERRIDE": "{url}/wrong"}, {}, "Opik", "fault", "opik configure"),
        ({"SLACK_WEBHOOK_URL": "{url}/slack/wrong"}, {}, "Slack", "fault", "no_service"),
        ({"SLACK_WEBHOOK_URL": ""}, {}, "Slack", "warning", "Set SLACK_WEBHOOK_URL"),
        ({"OPENAI_API_KEY": "a-wrong-key"}, {}, "Judge", "fault", "provided: [hidden]"),
        ({"OPENAI_API_KEY": ""}, {}, "Judge", "warning", "OPENAI_API_KEY is not set"),
        ({}, {"judge_model": None}, "Judge", "warning", "gpt-5-nano-2025-08-07 as retired"),
        ({}, {"judge_validated": False}, "Policy", "warning", "check-judge"),
        ({}, {"run_tags": "main"}, "suite", "fault", "none is tagged main"),
        ({}, {"max_run_age_hours": 1}, "suite", "fault", "Restart the job"),
        ({}, {"waivers": [WAIVER]}, "Waivers", "warning", WAIVER["item"]),
    ],
)
def test_each_fault_has_its_remedy(
    sandbox, healthy, monkeypatch, environment, policy, name, state, words
):
    for key, value in environment.items():
        monkeypatch.setenv(key, value.format(url=sandbox.url))
    write_policy(**JUDGE | policy)
    [found] = unwell()
    assert (found[:2], words in found[2]) == ((name, state), True), found


@cases(("version", "state"), [("1.9.0", "fault"), ("2.1.24", "warning")])
def test_an_old_opik(sandbox, healthy, version, state):
    sandbox.store.server_version = version
    assert [found[:2] for found in unwell()] == [("Opik", state)]


def test_a_broken_policy_and_a_dead_prefect_are_both_named(sandbox, healthy):
    from prefect.settings import PREFECT_API_URL, temporary_settings

    write_policy(min_itmes=3)
    with temporary_settings({PREFECT_API_URL: f"{sandbox.url}/not-prefect"}):
        faults = [name for name, state, _ in unwell() if state == "fault"]
    assert faults == ["Policy", "Prefect"]


def test_a_slack_that_is_busy_is_only_a_warning(sandbox, healthy):
    sandbox.fault = failing("/slack/", refuse(503, "busy"))
    assert [found[:2] for found in unwell()] == [("Slack", "warning")]


def test_a_model_with_one_retired_snapshot_is_not_retired(healthy):
    write_policy(judge_model="gpt-4o")
    assert unwell() == []


def test_only_the_named_projects_suites_are_checked(sandbox, healthy):
    SeededSuite(sandbox, "theirs", project="search")
    assert [found[0] for found in unwell()] == ["theirs"]
    assert unwell("--project", "support-bot") == []
    assert [found[:2] for found in unwell("--project", "suport")] == [("Suites", "fault")]
