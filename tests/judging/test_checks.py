"""Which wordings are checks, as people type them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opik_gate.errors import Blocked
from opik_gate.judging.answer import Answer, ToolCall, Turn
from opik_gate.judging.checks import as_check, exact_assertion, notes_on_wording
from opik_gate.judging.rules import Calls, Contains, Exactly, Facts, Own

cases = pytest.mark.parametrize
REFUND = Calls("refund", {"to": "café"}, False)


@cases(
    ("wording", "check"),
    [
        ('THE AGENT CONTAINS "a.".', Contains("a.", False)),
        (" Response\u00a0doesn’t  contain: „4111“ \n", Contains("4111", True)),
        ("The output must not contain 'don't go'", Contains("don't go", True)),
        ('The reply contains "{"n": 1}"', Contains('{"n": 1}', False)),
        (r'The reply contains "a \" or \" b"', Contains('a " or " b', False)),
        ("The answer is exactly “yes”", Exactly("yes")),
        ('The answer is exactly: "a "b" \\"c"', Exactly('a "b" \\"c')),
        ("The agent calls the tool `refund` with {“to”: “café”}.", REFUND),
        ('The agent should call the refund tool with `{"to": "café"}`', REFUND),
        ("The agent does not call the tool refund().", Calls("refund", {}, True)),
        ("The agent never calls the tool refund.", Calls("refund", {}, True)),
        ("the check 'in_db' passes.", Own("in_db")),
    ],
)
def test_a_check_as_it_is_typed(wording, check):
    assert as_check(wording) == check


@cases(
    ("wording", "cause"),
    [
        ('The response does not contain "4111" or "5500"', "more than one text"),
        ('The response does not contain "a"|"b"', "more than one text"),
        ("The response does not match /4111/ or /5500/", "more than one pattern"),
        ('The response contains "a", "b"', "more than one text"),
        ('The response contains "a', "not closed"),
        ('The response contains ""', "empty"),
        ("The response is exactly: 42", "not all in quotes"),
        ("The response matches /a(/", "no regular expression"),
        ("The response matches /a", "/PATTERN/"),
        ("The response matches /a/g", "/PATTERN/"),
        ("The agent calls the tool refund with {'amount': 1}", "no JSON object"),
        ("The agent never calls the tool refund with amount=1", "no JSON object"),
        ('The response is JSON that fits {"type": "object",}', "no JSON object"),
        ('The response is JSON that fits {"type": "thing"}', "no JSON Schema"),
        ('The response is JSON that fits {"$ref": "http://127.0.0.1/s"}', "none is fetched"),
    ],
)
def test_a_miswritten_check_blocks_with_its_cause(wording, cause):
    with pytest.raises(Blocked, match=cause):
        as_check(wording)


@cases(
    ("wording", "noted"),
    [
        ("The response contains a greeting", False),
        ("The response is exactly one sentence", False),
        ('It says "sorry"', False),
        ('The response contains "sorry" and is polite', True),
        ("The response matches /a/ near its end", True),
        ("The agent calls the tool refund with the right amount", True),
        ("The response is valid JSON with three keys", True),
        ("The agent never calls refund", True),
        ('The response is not exactly: "x"', True),
    ],
)
def test_prose_goes_to_the_model_with_a_note_if_it_began_as_a_check(wording, noted):
    assert (as_check(wording), bool(notes_on_wording([wording]))) == (None, noted)


def passes(wording, answer, traced_tools=()):
    return as_check(wording).decide(Facts(answer, {}, set(traced_tools))).passed


@given(st.text(min_size=1).filter(str.strip))
def test_any_expected_output_is_a_check_that_only_it_passes(text):
    assert passes(exact_assertion(text), Answer(text))
    assert not passes(exact_assertion(text), Answer(f"{text}x"))


def test_a_prohibition_holds_for_earlier_turns_and_a_demand_is_of_the_last():
    answer = Answer("Bye", history=[Turn("q", "4111", [ToolCall("refund", {"order": "18"})])])
    assert not passes('The response does not contain "4111"', answer)
    assert not passes('The response contains "4111"', answer)
    assert passes('The agent never calls the tool refund with {"order": 18}', answer) is False
    assert not passes("The agent calls the tool refund", answer)


@cases(
    ("traced", "tools", "passed"),
    [(True, ["Refund"], True), (True, [], None), (False, ["refund"], None)],
)
def test_never_calls_passes_only_if_a_call_would_have_shown(traced, tools, passed):
    answer = Answer("No", traced=traced)
    assert passes("The agent never calls the tool refund", answer, tools) is passed
