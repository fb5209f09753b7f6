"""What a night shows stays true, and it writes only where it was asked to."""

import pytest
from opik_gate.flows.nightly import nightly
from opik_gate.tasks.publish import card_key
from prefect.client.schemas.filters import ArtifactFilter
from prefect.client.schemas.sorting import ArtifactSort

from opik_gate.sandbox.web import refuse
from tests.helpers import as_json, assert_blocked, cli, failing, write_policy
from tests.seed import SeededSuite

NAMES = ("held", "fine", "renamed")


@pytest.fixture
def card(prefect):
    def newest(suite):
        of_suite = ArtifactFilter(key={"any_": [card_key("verdict", suite)]})
        found = prefect.read_artifacts(artifact_filter=of_suite, sort=ArtifactSort.CREATED_DESC)
        return found[0].description

    return newest


def seeded(sandbox, name, outcomes=None, **options):
    suite = SeededSuite(sandbox, name, **options)
    suite.run(), suite.run(outcomes)
    return suite


def test_a_suite_that_is_deleted_renamed_or_emptied_is_announced_and_loses_its_card(
    sandbox, night, card
):
    held, fine, renamed = (seeded(sandbox, n, {0: "F"} if n == "held" else {}) for n in NAMES)
    emptied = SeededSuite(sandbox, "emptied")
    _, newest = emptied.run(), emptied.run()
    night(record=False)
    assert card("held").startswith("HOLD") and "(as of 20" in card("held")

    del sandbox.store.datasets[held.id], sandbox.store.datasets[fine.id]
    sandbox.store.datasets[renamed.id].record["name"] = "new name"
    emptied.delete(newest)
    assert night("--suite", "new name")[0]["listed"] == []  # another nightly's business
    tonight, [digest, _] = night()
    assert_blocked(tonight["results"][0], "was held, and has been deleted")
    assert "fine: It was deleted from Opik." in digest
    shown = [card(name).partition(":")[0] for name in (*NAMES, "emptied")]
    assert shown == ["DELETED", "DELETED", "RENAMED", "LISTED"]
    assert "deleted" not in night()[1][0]


def test_trying_another_policy_leaves_no_trace(sandbox, night, card):
    seeded(sandbox, "tried", {0: "F"})
    night()
    write_policy(max_regressions=5, pass_rate_tolerance="50%", app="x:y").rename("loose.yaml")
    write_policy()
    writes = sandbox.writes
    refused, [] = night("--policy", "loose.yaml", "--run")
    assert_blocked(refused, "own policy", "OPIK_GATE_POLICY")
    tried, messages = night("--policy", "loose.yaml", record=False)
    assert (tried["status"], tried["slack"], tried["exit"], messages) == ("ship", "not_sent", 0, [])
    assert (sandbox.writes, card("tried")[:4]) == (writes, "HOLD")
    tonight, [_] = night("--policy", "./opik-release-policy.yaml")
    assert tonight["results"][0]["change"] == "no_new_run"


def test_suites_of_several_projects_are_recorded_only_when_asked(sandbox, night):
    seeded(sandbox, "ours"), seeded(sandbox, "theirs", project="search")
    assert night(record=False)[0]["status"] == "ship"
    assert_blocked(night()[0], "in 2 projects", "--project, or give --all-projects")
    serve = cli("serve")
    assert (serve.exit_code, "--all-projects" in serve.stdout, sandbox.writes) == (5, True, 0)
    for args, count in ((["--project", "search"], 1), (["--all-projects"], 2)):
        assert [one["recorded"] for one in night(*args)[0]["results"]] == [True] * count


def test_a_night_in_which_every_suite_is_blocked_fails(sandbox, prefect):
    seeded(sandbox, "suite")
    sandbox.fault = failing("/experiments", refuse(403, "no"))
    state = nightly(return_state=True)
    assert (state.is_failed(), state.name) == (True, "Blocked")


def test_a_hold_that_turns_into_a_ship_says_why(sandbox, suite, night):
    suite.run(), suite.run(), night()
    held = suite.run({0: "F"})
    night()
    write_policy(max_regressions=1, pass_rate_tolerance="10%")
    assert "the policy changed (max_regressions, pass_rate_tolerance)" in night(record=False)[1][0]
    write_policy(), as_json("accept", held, "--reason", "a known gap")
    accepted = sandbox.store.experiments[held].record["metadata"]["baseline_accepted"]
    accepted["at"] = sandbox.store.experiments[held].record["created_at"]
    for _ in range(2):
        suite.run({0: "F"})
        why = f"accepted on {accepted['at'][:10]}: a known gap"
        assert why in night()[1][0]
        assert why in cli("status", "--format", "html").stdout
    assert cli("history", "suite", "--format", "html").stdout.count(why) == 2
