import pytest

from opik_gate.judging.told import told_in
from opik_gate.text.chat import without_reply


def user(text):
    return {"role": "user", "content": text}


def bot(text):
    return {"type": "ai", "content": text}


TOOL = {"type": "tool", "content": "found"}


@pytest.mark.parametrize(
    ("output", "answer"),
    [
        ({"output": "plain"}, "plain"),
        ({"a": 1, "messages": "none"}, {"a": 1, "messages": "none"}),
        ([bot("old"), user("q"), bot(""), TOOL, bot([{"text": "new"}])], "new"),
        ({"messages": [user("q"), bot("a leak"), bot("More?")]}, ["a leak", "More?"]),
        ({"messages": [user("q")], "__interrupt__": [{"value": "Sure?", "id": "1"}]}, "Sure?"),
        ([bot("old"), user("q")], ""),
    ],
)
def test_the_answer_is_all_that_the_user_was_told_this_turn(output, answer):
    assert told_in(output, "q") == answer


@pytest.mark.parametrize(
    ("logged", "kept"),
    [
        ({"messages": [user("q"), bot(""), TOOL, bot("Hold on")]}, 1),
        ({"messages": [user("q"), bot("Hold on"), user("q")]}, 3),
        ({"question": "q", "messages": [user("q"), bot("Hold on")]}, 0),
        ({"question": "Still there?", "messages": [user("q"), bot("Hold on")]}, 2),
    ],
)
def test_only_what_the_application_appended_is_taken_off(logged, kept):
    assert without_reply(logged, "Hold on")["messages"] == logged["messages"][:kept]
