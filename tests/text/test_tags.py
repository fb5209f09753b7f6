import json

from hypothesis import given
from hypothesis import strategies as st

from opik_gate.text.tags import parse_tags

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.text('[]",\\ a'),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(JSON)
def test_whatever_stands_beside_it_a_tag_is_found(other):
    assert "safety" in parse_tags([other, " Safety "])


@given(st.lists(st.text("abcXYZ-_é", min_size=1)))
def test_every_spelling_of_a_list_gives_the_same_tags(tags):
    for spelling in (tags, ", ".join(tags), json.dumps(tags), str(tags)):
        assert parse_tags(spelling) == {tag.casefold() for tag in tags}


def test_absurd_nesting_is_only_text():
    assert parse_tags("[" * 100_000 + '"safety"') == {"safety"}
