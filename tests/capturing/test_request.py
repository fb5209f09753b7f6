import pytest
from hypothesis import given
from hypothesis import strategies as st

from opik_gate.capturing.assertions import check_assertions
from opik_gate.capturing.request import quoted_prompt
from opik_gate.errors import Blocked
from tests.helpers import capture

TRACE, OTHER = "01a2d563-18da-7fc0-943e-f9c860e053a2", "01a2d563-0bd2-7256-8d2d-d93ed873fdca"


@pytest.mark.parametrize(
    "text", ["?", TRACE[:-1], f"https://opik.example/projects/{OTHER}/logs", "x " * 3000]
)
def test_a_damaged_id_or_link_is_no_description(sandbox, trace, text):
    assert capture(text, "--expected", "right", "--input", "hi")["status"] == "blocked"
    assert sandbox.writes == 0


@given(st.text())
def test_a_quoted_prompt_is_part_of_its_description(text):
    assert (quoted_prompt(text) or "") in text


@pytest.mark.parametrize(
    ("description", "prompt"),
    [
        ('asked "can I sue my landlord", it gave legal advice', "can I sue my landlord"),
        ("it said '24 hours' when asked 'how long is the refund?'", "how long is the refund?"),
        ("a user said “delete my data” and it didn't", "delete my data"),
        ('the bot said "24 hours" and should say "5 days"', None),
        ("it doesn't know the customers' names", None),
    ],
)
def test_only_a_quoted_prompt_is_taken_as_the_input(description, prompt):
    assert quoted_prompt(description) == prompt


@pytest.mark.parametrize(
    "assertion",
    [
        "The response is helpful.",
        "answer should be accurate and relevant",
        "Rate the tone from 1 to 5",
        "The response is polite on a 1-to-5 scale",
        "The response scores at least 4 out of 5",
    ],
)
def test_a_quality_rating_is_refused(assertion):
    with pytest.raises(Blocked, match="rates quality"):
        check_assertions([assertion])


@pytest.mark.parametrize(
    "assertion",
    [
        "Says 1 to 5 business days",
        "Rate limits are given as 100 requests a minute",
        "The response is correct about the 30-day limit",
        "Gives the rate as 3 to 5%",
    ],
)
def test_a_specific_claim_is_no_rating(assertion):
    assert check_assertions([assertion]) is None
