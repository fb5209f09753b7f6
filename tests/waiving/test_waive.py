from pathlib import Path

import pytest

from opik_gate.policy.init import policy_text
from opik_gate.policy.load import load_policy
from opik_gate.sandbox.store import new_id
from tests.helpers import SAFETY, as_json, assert_blocked, cli
from tests.seed import SeededSuite

cases = pytest.mark.parametrize
POLICY = Path("opik-release-policy.yaml")
OTHER = "item: x, reason: y, owner: z, expires: 2030-01-01"
REASON = 'index: lacks #2019, "sadly" – 日本'


def waive(*items, until="31 Mar 2999", reason=REASON):
    return as_json("waive", *items, "--reason", reason, "--owner", "no", "--until", until)


@cases(
    "text",
    [
        policy_text(),
        "# only a comment\n",
        "{min_items: 3,\n}\n",
        "min_items:\t3\n...\n",
        "# head\n---\nmin_items: 010  # why\nlatency_p90_max_increase: off\n# tail\n",
        "waivers: []  # none yet\npass_rate: '90%'\n",
        "waivers:\n# next\nmin_items: 3",
        f"waivers:\n  - {{{OTHER}}}  # old\n\n# next\nmin_items: 3\n",
        "waivers:\n- item: x  # old\n  reason: y\n  owner: z\n  expires: 2030-01-01\n",
        f"suites:\n    'sui*':  # ours\n        waivers: [{{{OTHER}}}]\n",
    ],
)
@cases("encoding", ["utf-8", "utf-16"])
def test_the_waiver_is_added_and_everything_else_is_kept(suite, text, encoding):
    newline = "\r\n" if encoding == "utf-16" else "\n"
    POLICY.write_text(text, encoding, newline=newline)
    before = load_policy().for_suite("suite").rules

    assert waive(suite.item_ids[0])["expires"] == "2999-03-31"

    after, edited = load_policy().for_suite("suite").rules, POLICY.read_bytes().decode(encoding)
    assert (after.waivers[0].item, after.waivers[0].reason) == (suite.item_ids[0], REASON)
    assert (after.waivers[1:], after.min_items) == (before.waivers, before.min_items)
    assert edited.count("\n") == edited.count(newline)
    for line in text.lstrip("{").splitlines():
        assert (line.partition("#")[2] if "waivers" in line else line) in edited


def test_it_ends_the_hold_and_other_suites_do_not_mention_it(sandbox, suite):
    other = SeededSuite(sandbox, "other")
    for one in (suite, other):
        one.run(), one.run({0: "F"})
    held = as_json("verify", "suite")
    waive(held["regressions"][0]["url"], until="2998/01/01")
    waive(suite.item_ids[0])  # renewed
    result = as_json("verify", "suite")
    assert (result["passed_gate"], [w["expires"] for w in result["waivers"]]) == (
        True,
        ["2999-03-31"],
    )
    assert as_json("verify", "other")["waivers"] == []
    assert "Waivers" not in cli("verify", "other").stdout
    assert sandbox.writes == 0


def test_what_cannot_be_waived_changes_nothing(sandbox):
    suite = SeededSuite(sandbox, items=[{}, SAFETY, {}])
    fine, unsafe, removed = suite.item_ids
    del suite.dataset.branch().items[removed]
    assert_blocked(waive(fine, unsafe), "never waived", "--include-safety")
    for unknown in (removed, new_id(), "../projects"):
        assert_blocked(waive(unknown), "No suite has the item")
    assert_blocked(waive(fine, until="2020-01-01"), "in the past")
    assert_blocked(waive(fine, until="01/02/2999"), "either way round")
    assert_blocked(waive(fine, reason=" "), "needs a reason")
    assert list(Path().iterdir()) == []


def test_an_edit_that_would_drop_an_inherited_waiver_is_refused(suite):
    text = f"suites:\n  a: &d\n    waivers: [{{{OTHER}}}]\n  suite:\n    <<: *d\n"
    POLICY.write_text(text)
    assert_blocked(waive(suite.item_ids[0]), "cannot be edited safely", "by hand")
    assert POLICY.read_text() == text
