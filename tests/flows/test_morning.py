"""The morning after a red night: in Slack, in a terminal and in the Prefect UI."""

import re
import shlex
from pathlib import Path

import pytest
from opik_gate.flows.accept import accept
from opik_gate.flows.nightly import nightly
from opik_gate.flows.verify import verify
from opik_gate.tasks.publish import result_of
from prefect.client.schemas.filters import ArtifactFilter

from opik_gate.sandbox.slack import as_read
from tests.helpers import SAFETY, as_json, cli, write_policy
from tests.seed import SeededSuite

pytestmark = pytest.mark.usefixtures("prefect")


def copied(text, job):
    """The command as Slack shows it, with its blanks filled in."""
    command = re.search(rf"`opik-gate ({job} .*?)`", text)[1]
    return as_json(*shlex.split(command.replace('"..."', '"known"')))


def test_from_the_digest_to_a_waiver_and_an_acceptance(sandbox, webhook):
    Path("opik-release-policy.yaml").write_text("judge_validated: true  # checked in May\n")
    failures = {"billing": {0: "F"}, "orders": {0: "F", 1: "F"}, "search": {}}
    for name, outcomes in failures.items():
        suite = SeededSuite(sandbox, name)
        suite.run(output="right", model="big"), suite.run(outcomes, output="wrong", model="small")

    def night():
        webhook.messages.clear()
        return nightly(record=True, return_state=True), *map(as_read, webhook.messages)

    state, digest, billing, orders = night()
    assert (state.name, "2 hold, 1 ship" in state.message) == ("Reported", True)
    assert re.search(r"orders: hold · NEW .* 2 failing \(2 newly, 0 safety\)", digest)
    assert "models called: big → small" in billing
    assert "wrong" not in billing  # outputs stay out of Slack
    assert [one["status"] for one in as_json("status")["results"]] == ["hold", "hold", "ship"]
    assert re.search(r"Before: right\s+Now: wrong", cli("verify", "billing").stdout)

    assert copied(billing, "waive")["status"] == "waived"
    assert copied(orders, "accept")["status"] == "accepted"

    assert "# checked in May" in Path("opik-release-policy.yaml").read_text()
    assert re.search(r"was accepted on .* UTC: known", cli("verify", "orders").stdout)
    state, digest = night()
    assert (state.name, "recovered" in digest) == ("Ship", False)
    assert re.search(r"billing: ship · .*1 waiver", digest)


def test_a_suites_card_is_its_present_state(sandbox, prefect, prefect_server, page):
    write_policy()
    suite = SeededSuite(sandbox, "cards", [SAFETY] + [{}] * 11)
    SeededSuite(sandbox, "young")
    old, good, held = suite.run(), suite.run(), suite.run({0: "F"}, name="www.example@main")

    def cards():
        page.goto(f"{prefect_server.url}/artifacts")
        page.get_by_text(re.compile("[A-Z]: cards v1")).wait_for()
        page.get_by_text(re.compile("[A-Z]: Nightly")).first.wait_for()
        return " ".join(page.inner_text("main").split())

    def artifacts(state):
        of_run = ArtifactFilter(flow_run_id={"any_": [state.state_details.flow_run_id]})
        return {one.key: one.data for one in prefect.read_artifacts(artifact_filter=of_run)}

    table = artifacts(nightly(return_state=True))["nightly"]
    assert re.search(r"\| 🛑&nbsp;hold \| \[cards\]\(http.* \| 1 failing", table)
    assert "[Open the safety item](http" in table
    assert verify(baseline_id=old, candidate_id=good, return_state=True).name == "Ship"
    verify("crads", return_state=True), nightly(suites=["cards", "crads"])
    shown = cards()
    assert ("HOLD: cards" in shown, "SHIP: cards" in shown, "crads" in shown) == (
        True,
        False,
        False,
    )
    assert "Nightly: 1 hold, 1 listed" in shown

    state = verify("cards", baseline_id=old, return_state=True)
    assert result_of(state).candidate.experiment_id == held
    assert "safety, pass_rate failed. Next: Open the safety item: http" in state.message
    assert ("`www.example@main`" in artifacts(state)[None], "\u200b" in artifacts(state)[None]) == (
        True,
        False,
    )

    refused = accept(held, "on purpose", return_state=True)
    assert "with --include-safety" in refused.message
    kept = artifacts(accept(held, "on purpose", include_safety=True, return_state=True))
    assert re.search(r"Accepted on .* UTC: on purpose", kept[None])
    shown = cards()
    assert ("HOLD: cards" in shown, "SHIP: cards" in shown) == (False, True)
