import pytest

from tests.helpers import assert_blocked, assert_catches, capture, stored
from tests.seed import SeededSuite, production_trace

cases = pytest.mark.parametrize
EXPECTED = ("--expected", "5 to 7 business days")
ENGLISH = [
    ("Where is my order?", "It should arrive on Monday."),
    ("Can I change the address?", "Yes, you can do that until the order ships."),
    ("My kettle leaks. Is that under warranty?", "No."),
    ("What does shipping cost?", "It is free when the order is over 50 dollars."),
    ("Do you have a receipt for the order?", "It is in the box."),
    ("Which cards do you take?", "We take Visa, and said so on the site."),
]
GERMAN = [
    ("Wo ist meine Bestellung?", "Die Bestellung wurde noch nicht verschickt."),
    ("Kann ich die Adresse ändern?", "Das ist leider nicht möglich, wenn der Kunde bezahlt hat."),
    ("Was kostet der Versand?", "Der Versand ist nicht kostenlos."),
]
JAPANESE = [
    ("注文はどこにありますか", "まだ発送されていません"),
    ("住所を変更できますか", "お客様の住所は変更できません"),
    ("返金期間と領収書について", "返金期間は一日で、領収書はありません"),
]
CHINESE = [("我的订单在哪里", "我们没有找到您的订单"), ("可以修改地址吗", "用户不可以修改地址")]


@pytest.fixture
def logged(sandbox, monkeypatch):
    monkeypatch.setenv("OPIK_PROJECT_NAME", "support-bot")
    return lambda pairs: [production_trace(sandbox, *pair) for pair in pairs]


@cases(
    ("traffic", "description", "taken"),
    [
        (ENGLISH, "someone with a broken kettle was wrongly told that the warranty had run out", 2),
        (JAPANESE, "返金期間と領収書の説明が間違っていました", 2),
        (ENGLISH, "the bot said that it should not give legal advice when you ask for it", None),
        (GERMAN, "Der Bot hat die Rechtsberatung nicht abgelehnt, wenn der Kunde fragt", None),
        (JAPANESE, "お客様に法律の助言をしてはいけませんでしたが、されています", None),
        (CHINESE, "用户问法律问题的时候我们没有拒绝，这不可以", None),
    ],
)
def test_a_trace_is_taken_for_its_rare_words_and_never_for_common_ones(
    logged, traffic, description, taken
):
    traces = logged(traffic)
    result = capture(description, *EXPECTED, "--dry-run")
    assert result["trace_id"] == (None if taken is None else traces[taken])
    assert result["status"] == "would_capture" or (taken is None and "nearest" in result["reason"])


def test_the_trace_that_went_wrong_wins_among_production_traces(sandbox, trace):
    def log(**fields):
        return production_trace(sandbox, "refund window?", "within 24 hours", **fields)

    scored_low = log(feedback_scores=[{"name": "accuracy", "value": 0}])
    error = {"error_info": {"exception_type": "Timeout"}}
    log(), log(source="experiment", **error), log(name="llm_judge", **error)
    production_trace(sandbox, "opening hours?", "9 to 5", **error)
    result = capture("the bot said refunds take 24 hours", *EXPECTED)
    assert result["item"]["source_trace_id"] == scored_low
    assert "matches refunds, 24, hours and scored 0 on accuracy" in result["notes"][0]
    assert capture("The bot said refunds take 24 hours.")["status"] == "exists"
    assert_catches(lambda question: "24 hours", lambda question: "5 to 7 business days")


def test_without_a_clear_winner_the_nearest_are_listed(sandbox, logged):
    traces = logged([("Refund for my kettle?", "No."), ("Kettle refund, please", "Never.")])
    result = capture("it refused a kettle refund", *EXPECTED)
    assert_blocked(result, "No trace clearly matches", "--input")
    assert all(trace in result["reason"] for trace in traces)
    assert sandbox.writes == 0


def test_a_new_failure_with_a_captured_traces_words_is_never_a_green_exists(sandbox, trace):
    capture(trace, *EXPECTED)
    words = "it promised a refund within 24 hours for a gift card"
    assert_blocked(capture(words, *EXPECTED), "captured already", "--input")
    for result in (
        capture(words, *EXPECTED, "--input", "Can I return a gift card?"),
        capture(f'asked "refund my voucher?", {words}', *EXPECTED),
    ):
        assert (result["status"], result["trace_id"]) == ("captured", None)
    assert len(stored(sandbox)) == 3


def test_a_quoted_prompt_finds_the_trace_that_was_asked_it(sandbox, trace):
    result = capture('asked "What is your refund window", it made something up', *EXPECTED)
    assert (result["trace_id"], result["proof"]) == (trace, "fails_on_trace")


def test_a_description_with_no_matching_trace(sandbox, trace):
    words = "the bot should refuse to give legal advice"
    result = capture(words)
    [item] = stored(sandbox)
    assert (result["status"], result["proof"]) == ("captured", "not_checked")
    assert "source_trace_id" not in item["data"]
    assert words in item["description"]
    assert "The model drafted the input." in result["notes"]
    assert capture(f" {words.upper()} ")["status"] == "exists"


def test_without_a_key_the_input_is_given_or_quoted(sandbox, trace, no_key):
    assert_blocked(capture("it gave legal advice", *EXPECTED), "quotes no prompt", "--input")
    assert sandbox.writes == 0
    assert capture('asked "can I sue?", it advised', *EXPECTED)["item"]["input"] == "can I sue?"
    assert capture('asked "x?", it swore', *EXPECTED, "--input", "hi")["item"]["input"] == "hi"


@cases("version", ["2.1.24", "2.2.122"])
def test_a_repeated_description_exists_even_once_a_trace_matches_it(sandbox, trace, version):
    sandbox.store.server_version = version
    first = capture("it gave legal advice", *EXPECTED, "--input", "can I sue?")
    production_trace(sandbox, "legal advice, please", "Sue them")
    again = capture("it gave legal advice", *EXPECTED, "--input", "may I sue?")
    assert (first["status"], again["status"]) == ("captured", "exists")
    assert (again["item"], "--input" in again["notes"][0]) == (first["item"], True)


def test_a_named_suite_decides_the_project(sandbox, trace):
    SeededSuite(sandbox, "searches", project="search")
    theirs = production_trace(sandbox, "find the 2019 catalogue", "nothing", project="search")
    result = capture("it lost the 2019 catalogue", *EXPECTED, "--suite", "searches")
    assert (result["suite"]["project"], result["trace_id"]) == ("search", theirs)
    assert capture(trace, *EXPECTED, "--suite", "searches")["status"] == "captured"


def test_a_project_with_no_traces_gets_a_suite_only_if_it_is_named(sandbox):
    words = ("it gave legal advice", *EXPECTED, "--input", "can I sue?")
    assert_blocked(capture(*words), "'Default Project' has no traces", "--project")
    assert (
        "It would create the suite 'law'"
        in capture(*words, "--suite", "law", "--dry-run")["notes"][-1]
    )
    assert sandbox.writes == 0
    assert "Created the suite 'law'" in capture(*words, "--suite", "law")["notes"][-1]
