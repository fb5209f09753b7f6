"""Whatever names a suite, a run or an item: its name, its id, or the address of its page."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opik_gate.text.addresses import as_address, as_id, item_id_in
from tests.helpers import as_json, assert_blocked, capture, verify
from tests.seed import SeededSuite

ONE, OTHER = "01a2d563-18da-7fc0-943e-f9c860e053a2", "01a2d563-0bd2-7256-8d2d-d93ed873fdca"


@pytest.fixture
def second_push(suite):
    runs = (
        suite.run(name="good"),
        suite.run({0: "F"}, name="Bad"),
        suite.run({0: "F"}, name="again"),
    )
    return runs, verify()


def test_a_reports_own_links_give_that_reports_verdict(sandbox, suite, second_push):
    runs, held = second_push
    page = f"{sandbox.url}/default/projects/{OTHER}/test-suites/{suite.id}/items"
    for name in (held["compare_url"], f"<{held['candidate']['url']}>", runs[2], suite.id, page):
        assert verify(name) == held
    assert verify("suite", "--candidate", held["compare_url"]) == held
    assert verify(held["regressions"][0]["url"])["status"] == "hold"
    assert len(as_json("history", held["compare_url"])["runs"]) == 3
    assert as_json("status", "--suite", page)["status"] == "hold"


def test_a_held_reports_link_stays_held_when_the_baseline_moves(second_push):
    runs, held = second_push
    verify("suite", "--candidate", runs[1], "--record")
    later = verify(held["compare_url"])
    assert (later["status"], later["baseline"]["experiment_id"]) == ("hold", runs[1])


def test_a_run_is_named_by_its_unique_name(sandbox, suite, second_push):
    runs, held = second_push
    assert verify("good", "bad")["candidate"]["experiment_id"] == runs[1]
    twin = SeededSuite(sandbox, "other").run(name="again")
    assert verify("suite", "--candidate", "again") == held
    assert_blocked(as_json("accept", "again", "--reason", "x"), "2 runs are named", twin)
    assert as_json("accept", "bad", "--reason", "x")["experiment_id"] == runs[1]
    assert as_json("accept", held["compare_url"], "--reason", "x")["experiment_id"] == runs[2]


def test_a_link_that_could_be_read_either_way_round_is_refused(second_push):
    (_, old, new), held = second_push
    swapped = held["compare_url"].replace(old, "X").replace(new, old).replace("X", new)
    assert_blocked(verify(swapped), "newer run first")


def test_a_row_names_its_item(suite, second_push):
    row = second_push[1]["regressions"][0]["url"]
    assert len(verify("suite", "--must-pass", row)["must_pass_failures"]) == 1
    result = capture(row)
    assert (result["status"], result["item"]["id"]) == ("exists", suite.item_ids[0])


@pytest.mark.parametrize(
    "text",
    [
        f" {ONE.upper()}\n",
        ONE.replace("-", ""),
        f"<https://opik.example/ws/projects/{OTHER}/logs?logsType=traces&amp;trace={ONE}&span={OTHER}>",
        f"http://opik.example/api/v1/session/redirect/projects/?trace_id={ONE}&path=abc",
        f"https:\u200b//opik.example/ws/experiments/{OTHER}/compare?row=%22{ONE}%22",
    ],
)
def test_an_id_is_found_in_what_people_paste(text):
    assert item_id_in(text) == ONE


@given(
    st.text() | st.text("0a-/?=&\"'“ [%#").map(f"https://opik.example/?trace={ONE[:30]}".__add__)
)
def test_any_text_gives_whole_ids_or_none(text):
    address = as_address(text)
    for found in filter(None, [as_id(text), address and address.trace_id]):
        assert as_id(found) == found
