import time

import pytest
from opik_gate.flows.nightly import nightly
from opik_gate.flows.verify import verify as verify_flow
from opik_gate.tasks.memory import variable_name
from opik_gate.tasks.publish import result_of
from prefect.variables import Variable

from opik_gate.opik_api.client import ATTEMPTS
from opik_gate.reports.json_text import as_data
from opik_gate.sandbox.slack import BOT_TOKEN, CHANNEL
from opik_gate.sandbox.store import iso
from opik_gate.sandbox.web import Reply, refuse
from tests.decision.examples import EXAMPLES
from tests.helpers import (
    accepting,
    as_json,
    assert_blocked,
    cli,
    failing,
    task_runs,
    verify,
    write_policy,
)
from tests.seed import SeededSuite

pytestmark = pytest.mark.usefixtures("prefect")


def outcome(night):
    [result] = night["results"]
    return (
        result["status"],
        result["change"],
        result["baseline"] and result["baseline"]["experiment_id"],
    )


def test_a_team_lives_with_the_gate_night_after_night(sandbox, suite, night):
    write_policy(run_tags="main", suite_growth="compare", slack_mention=["U012AB3CD"])

    def main(outcomes=None, **options):
        return suite.run(outcomes, tags=["main"], **options)

    first, good = main(), main()
    tonight, [digest] = night()
    assert (outcome(tonight), tonight["slack"], tonight["exit"]) == (
        ("ship", "new", first),
        "sent",
        0,
    )
    assert "Nightly gate: 1 ship" in digest
    assert "first night" in digest

    main({0: "F"})  # a regression
    tonight, [digest, details] = night()
    assert (outcome(tonight), tonight["exit"]) == (("hold", "new", good), 1)
    assert "hold · NEW · 1 regression; pass rate 100% → 91.67% · 1 failing" in digest
    assert "<@U012AB3CD>" in digest
    assert "❌ regressions: 1 (needs ≤ 0)" in details

    main({0: "F"})  # the same regression again
    tonight, [digest] = night()
    assert outcome(tonight) == ("hold", "unchanged", good)
    assert "held for 2 nights" in digest
    assert "NEW" not in digest
    assert "<@" not in digest
    assert result_of(verify_flow("suite", return_state=True)).baseline.experiment_id == good

    suite.run(tags=["branch"])  # a fix on a branch is not a fix on main
    tonight, [digest] = night()
    assert outcome(tonight) == ("hold", "no_new_run", good)
    assert "held for 3 nights · no new run" in digest

    suite.grow(1)  # a capture
    main({0: "F"})
    tonight, [digest] = night()
    assert outcome(tonight) == ("hold", "unchanged", good)
    assert len(tonight["results"][0]["new_items"]) == 1

    judge_down = main(default="U")
    tonight, [digest] = night()
    assert outcome(tonight) == ("hold", "no_new_run", good)
    assert tonight["results"][0]["skipped_runs"][0]["experiment_id"] == judge_down

    tonight, [digest] = night()  # no new run
    assert outcome(tonight) == ("hold", "no_new_run", good)
    assert "held for 6 nights · no new run (the last is 23 hours old)" in digest

    worse = main({0: "F", 1: "F"})  # Slack is down
    sandbox.fault = failing("/slack/", Reply(503, b"", "text/plain"))
    tonight, messages = night()
    assert (outcome(tonight), messages) == (("hold", "new", good), [])
    assert (tonight["slack"], tonight["exit"]) == ("failed", 5)

    sandbox.fault = None
    tonight, [digest, details] = night()
    assert outcome(tonight) == ("hold", "new", good)
    assert "Regressions (2)" in details

    as_json("accept", worse, "--reason", "on purpose")
    tonight, [digest] = night()
    assert (outcome(tonight), tonight["exit"]) == (("ship", "new", worse), 0)
    assert "recovered" not in digest

    main({0: "F", 1: "F", 2: "F"})
    assert outcome(night()[0]) == ("hold", "new", worse)

    main({0: "F"})  # recovery
    tonight, [digest] = night()
    assert outcome(tonight) == ("ship", "recovered", worse)
    assert "ship · recovered" in digest

    tonight, [digest] = night()
    assert outcome(tonight) == ("ship", "no_new_run", worse)
    assert "ship · no new run" in digest


def test_a_judge_that_misses_the_held_item_does_not_release_the_hold(suite, night):
    suite.run()
    for letter, status in (("F", "hold"), ("U", "needs_review"), ("F", "hold")):
        suite.run({0: letter})
        assert outcome(night()[0])[:2] == (status, "new")


def test_recovered_means_that_the_held_items_pass(suite, night):
    suite.run()
    for outcomes, said in (
        ({0: "F"}, ("hold", "new")),
        ({0: "-"}, ("hold", "no_new_run")),
        ({0: "U"}, ("needs_review", "new")),
        ({}, ("ship", "recovered")),
        ({0: "F"}, ("hold", "new")),
    ):
        suite.run(outcomes)
        assert outcome(night()[0])[:2] == said
    waiver = {
        "item": suite.item_ids[0],
        "reason": "known",
        "owner": "team",
        "expires": "2999-01-01",
    }
    write_policy(waivers=[waiver])
    assert outcome(night()[0])[:2] == ("ship", "new")


@pytest.mark.parametrize("record", [False, True])
def test_losing_prefects_database_or_a_first_night_only_repeats_a_message(
    sandbox, suite, night, record
):
    suite.run(), suite.run({0: "F"})
    sandbox.fault = failing("/spans", refuse(503, "down"))
    assert night(record=record)[0]["status"] == "blocked"
    sandbox.fault = None
    for _ in range(2):
        suite.run({0: "F"})
        assert outcome(night(record=record)[0])[:2] == ("hold", "new")
        Variable.unset(variable_name(suite.id))
    assert bool(sandbox.writes) == record


@pytest.mark.parametrize(
    "name",
    [
        "a_second_push",
        "an_accepted_failure",
        "latency_creeps",
        "a_branch_fixes_what_main_still_fails",
    ],
)
def test_the_command_the_flow_and_the_nightly_agree(suite, night, name):
    from_command = verify(**EXAMPLES[name].play(accepting(suite)) or {})
    assert from_command["status"] == EXAMPLES[name].status
    assert as_data(result_of(verify_flow("suite", return_state=True))) == from_command
    assert night(record=False)[0]["results"][0].items() >= from_command.items()


def test_each_suite_has_tasks_of_its_own(sandbox, prefect):
    for name in ("one", "two"):
        suite = SeededSuite(sandbox, name)
        suite.run(), suite.run()
    sandbox.fault = failing("/spans", refuse(503, "down"), times=4 * ATTEMPTS)
    recorded = task_runs(prefect, nightly(record=True, return_state=True), 6)
    steps = ("verify suite", "record")
    assert {name for name in recorded if ":" in name} == {
        f"{step}: {suite}" for step in steps for suite in ("one", "two")
    }
    assert recorded["verify suite: one"].run_count + recorded["verify suite: two"].run_count > 2


def test_a_branchs_run_is_never_the_nightlys_candidate(suite, night):
    suite.run(), suite.run({0: "F"}), suite.run(metadata={"git_branch": "fix"})
    assert night()[0]["status"] == "hold"


def test_a_doubt_about_a_whole_run_keeps_the_baseline(suite, night):
    suite.run(), (good := suite.run())
    night()
    suite.run(cost=0)
    assert outcome(night()[0])[0] == "needs_review"
    suite.run(cost=1)
    assert outcome(night()[0])[::2] == ("hold", good)


def test_a_stricter_policy_reopens_the_last_pair_and_holds_it(suite, night):
    good, _ = suite.run(), suite.run(ms=1200)
    assert outcome(night()[0])[0] == "ship"
    write_policy(suites={"sui*": {"latency_p90_max_increase": "10%"}})
    assert outcome(night()[0]) == ("hold", "new", good)
    suite.run(ms=1200)
    assert outcome(night()[0]) == ("hold", "unchanged", good)


def test_a_hold_that_came_and_went_while_slack_was_down_is_still_told(sandbox, suite, night):
    suite.run(), suite.run()
    night()
    suite.run({0: "F"})
    sandbox.fault = failing("/slack/", "drop")
    night()
    sandbox.fault = None
    suite.run()
    assert "you missed: hold on" in night()[1][0]
    assert "missed" not in night()[1][0]


def test_a_password_in_prefects_address_stays_out_of_slack(suite, night, webhook):
    from prefect.settings import PREFECT_UI_URL, temporary_settings

    suite.run(), suite.run()
    with temporary_settings({PREFECT_UI_URL: "http://me:pl4nted@127.0.0.1:4200"}):
        night()
    assert "http://127.0.0.1:4200/runs/flow-run/" in str(webhook.messages)
    assert "pl4nted" not in str(webhook.messages)


def test_printing_a_digest_does_not_use_up_slacks_news(suite, night):
    suite.run(), suite.run({0: "F"})
    assert "Slack is not set up" in cli("nightly", SLACK_WEBHOOK_URL="").stdout
    assert outcome(night()[0])[1] == "new"


def test_each_suite_stands_alone_worst_first(sandbox, night):
    suites = {name: SeededSuite(sandbox, name) for name in ("fine", "held", "broken", "young")}
    for name in ("fine", "held", "broken"):
        suites[name].run(), suites[name].run({0: "F"} if name == "held" else {})
    SeededSuite(sandbox, "elsewhere", project="search")
    sandbox.store.add_dataset("plain", "support-bot")
    sandbox.fault = failing(suites["broken"].id, refuse(500, "down"))
    state = nightly(projects=["support-bot"], record=True, return_state=True)
    tonight = result_of(state)
    assert (state.is_completed(), state.name, tonight.status) == (True, "Reported", "blocked")
    assert [(r.suite.name, r.status, r.recorded) for r in tonight.results] == [
        ("broken", "blocked", False),
        ("held", "hold", True),
        ("fine", "ship", True),
    ]
    assert [one.suite for one in tonight.listed] == ["young"]
    for change in ("new", "unchanged"):
        results = night("--suite", "FINE", "--suite", "hled")[0]["results"]
        assert_blocked(results[0], "no test suite named 'hled'", "'held'")
        assert (len(results), results[0]["change"]) == (2, change)


@pytest.mark.parametrize("cause", ["no test suite", "min_itmes", "503"])
def test_a_night_that_cannot_run_says_so_in_slack_and_fails(sandbox, night, cause):
    write_policy(**{"min_itmes": 1} if cause == "min_itmes" else {})
    sandbox.fault = failing("/api/", refuse(503, "down")) if cause == "503" else None
    tonight, [digest] = night()
    assert (tonight["status"], tonight["exit"]) == ("blocked", 5)
    assert cause in digest
    assert nightly(return_state=True).is_failed()


def test_a_memory_of_a_later_release_blocks_and_is_left_alone(suite, night, webhook):
    suite.run(), suite.run()
    Variable.set(variable_name(suite.id), {"version": 3})
    assert_blocked(as_json("nightly")["results"][0], "later release", "Upgrade")
    assert Variable.get(variable_name(suite.id)) == {"version": 3}


def test_with_a_bot_token_each_new_verdict_goes_in_the_thread(sandbox, night, webhook, monkeypatch):
    for name, value in {
        "BOT_TOKEN": BOT_TOKEN,
        "CHANNEL": CHANNEL,
        "API_URL": f"{sandbox.url}/slack/api",
    }.items():
        monkeypatch.setenv(f"SLACK_{name}", value)
    suites = [SeededSuite(sandbox, name) for name in ("fine", "held")]
    for suite, outcomes in zip(suites, ({0: "F"}, {}), strict=True):
        suite.run(), suite.run(outcomes)
    assert len(night()[1]) == 2  # a first night's ship gets no message of its own
    suites[0].run(), suites[1].run({0: "F"})
    sandbox.fault = lambda r, serve: refuse(500, "down") if "SHIP" in str(r.body) else serve()
    assert night()[0]["slack"] == "failed"
    digest, details = webhook.messages
    assert details["thread_ts"] == digest["ts"]
    sandbox.fault = None
    tonight, [_, details] = night()
    assert [result["change"] for result in tonight["results"]] == ["no_new_run", "recovered"]
    assert "SHIP" in details
    assert len(night()[1]) == 1


def test_history_says_what_the_nightly_said(sandbox, suite, night):
    write_policy(suite_growth="compare")
    suite.clock = time.time() - 1000
    suite.run()
    said = []
    for number, outcomes in enumerate(
        [{}, {0: "F"}, {0: "U"}, None, {0: "F"}, {0: "F"}, {1: "-"}, {}]
    ):
        if number == 2:
            suite.grow(1)
        run = suite.run(outcomes, default="U" if outcomes is None else "P")
        said.append(outcome(night("--wait", 0)[0])[::2])
        if number == 4:
            record = sandbox.store.experiments[run].record
            as_json("accept", run, "--reason", "on purpose")
            record["metadata"]["baseline_accepted"]["at"] = iso(suite.clock - 1)
    replayed = as_json("history", "suite")["runs"][1:]
    assert [(run["status"], run["baseline_id"]) for run in replayed] == said
    assert {status for status, _ in said} == {"ship", "hold", "needs_review"}


def test_a_new_crash_without_assertions_does_not_clear_overnight(sandbox, night):
    suite = SeededSuite(sandbox, items=[{"evaluators": []}] + [{}] * 10)
    suite.run()
    for _ in range(2):
        suite.run({0: "C"})
        assert night()[0]["status"] == "needs_review"


@pytest.mark.parametrize("earlier_runs", [1, 2])
def test_deleting_the_held_run_blocks_until_the_suite_is_run_again(suite, night, earlier_runs):
    for _ in range(earlier_runs):
        suite.run()
    held = suite.run({0: "F"})
    night()
    suite.delete(held)
    for _ in range(2):
        assert_blocked(night()[0]["results"][0], "was held", "Run the suite again")
    suite.run()
    assert outcome(night()[0])[:2] == ("ship", "recovered")


def test_a_damaged_baseline_has_a_way_out(sandbox, suite, night):
    del sandbox.store.spans[suite.traces(suite.run())[0]]
    newest = suite.run()
    assert_blocked(night()[0]["results"][0], "lacks spans", f"accept {newest}")
