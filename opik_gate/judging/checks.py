"""The wordings that make an assertion a check, which code decides."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from textwrap import shorten
from typing import Any

import msgspec

from opik_gate.errors import Blocked
from opik_gate.judging import rules

_SENTENCE = re.compile(
    r"(?:the\s+)?(?:response|reply|answer|output|agent|application)\s+(?:(?:must|should)\s+)?"
    r"(?P<negated>(?:does\s+not|doesn['’]t|not|never)\s+)?(?P<claim>.*?)\s*[.!]?",
    re.IGNORECASE | re.DOTALL,
)
_OWN = re.compile(r"(?:the\s+)?check\s+[\"'`“‘]?([\w.-]+)[\"'`”’]?\s+passes[.!]?", re.IGNORECASE)
_NAME = r"[\"'`“‘]?([\w.:/-]+)(?:\(\))?[\"'`”’]?"
_TOOL = rf"calls?\s+(?:(?:the\s+)?tool\s+{_NAME}|the\s+{_NAME}\s+tool)"
_NEARLY = re.compile(
    r"(contains?|match(es)?|(is|be)\s+(not\s+)?exactly)\b.*[\"“”`/]|calls?\s"
    r"|(is|be)\s+(not\s+)?(valid\s+)?JSON\b",
    re.IGNORECASE | re.DOTALL,
)
_MOST_NOTES = 5
_QUOTES = ('"“”„«»', "'‘’", "`")
_STRAIGHT = str.maketrans("“”„", '"""')


class _Miswritten(ValueError):
    pass


@lru_cache(maxsize=100_000)
def as_check(assertion: str) -> rules.Check | None:
    """None if a model must decide it. One that can only be meant as a check, and is not, blocks."""
    text = assertion.replace("\u200b", "").strip()
    if own := _OWN.fullmatch(text):
        return rules.Own(own[1])
    if not (sentence := _SENTENCE.fullmatch(text)):
        return None
    try:
        for pattern, build in _CLAIMS.items():
            if claim := re.fullmatch(pattern, sentence["claim"], re.IGNORECASE | re.DOTALL):
                return build(bool(sentence["negated"]), *claim.groups())
    except ValueError as error:
        raise Blocked(
            f"The assertion '{shorten(text, 200)}' is worded as a check, but {error}.",
            "Correct it, or word it another way so that a model decides it.",
        ) from None
    return None


def notes_on_wording(assertions: Iterable[str]) -> list[str]:
    """On those that begin as a check and go on in prose: their author may not expect a model."""
    nearly = [
        one
        for one in sorted(assertions)
        if (sentence := _SENTENCE.fullmatch(one.strip())) and _NEARLY.match(sentence["claim"])
        if not as_check(one)
    ]
    why = "A model decides this, since only a whole sentence is a check"
    return [f"{why}: {shorten(one, 200)}" for one in nearly[:_MOST_NOTES]]


def exact_assertion(expected_output: str) -> str:
    return f'The response is exactly: "{expected_output}"'


def _contains(negated: bool, rest: str) -> rules.Check | None:
    if (text := _quoted(rest)) is None:
        return None
    if not text.strip():
        raise _Miswritten("its text is empty")
    return rules.Contains(text, negated)


def _exactly(negated: bool, colon: str | None, rest: str) -> rules.Check | None:
    # After a colon the text is as --expected-output gave it, with any quotes and backslashes.
    as_given = colon and len(rest) > 1 and rest[0] == rest[-1] == '"'
    if (text := rest[1:-1] if as_given else _quoted(rest)) is None and colon:
        raise _Miswritten("the text after the colon is not all in quotes")
    return None if negated or text is None else rules.Exactly(text)


def _matches(negated: bool, rest: str) -> rules.Check | None:
    if not (parts := re.fullmatch(r"/(.+)/([ims]*)", rest, re.DOTALL)):
        if "/" in rest[1:-1] and " " in rest.rpartition("/")[2]:  # prose follows the pattern
            return None
        raise _Miswritten("its pattern is not written as /PATTERN/, with at most i, m or s after")
    if re.search(r"(?<!\\)/\w*[\s,|&].*(?<!\\)/", parts[1]):
        raise _Miswritten(r"it seems to hold more than one pattern; write a slash in one as \/")
    return rules.Matches.of(f"(?{parts[2]}){parts[1]}" if parts[2] else parts[1], negated)


def _valid_json(negated: bool, schema: str | None) -> rules.Check | None:
    return None if negated else rules.IsJson.of(_json_object(schema, "schema") if schema else {})


def _calls(negated: bool, name: str | None, other: str, given: str | None) -> rules.Check | None:
    if given and not re.search("[{=]", given):
        return None
    return rules.Calls(name or other, _json_object(given, "arguments") if given else {}, negated)


_CLAIMS: dict[str, Callable[..., rules.Check | None]] = {
    r"contains?\s*:?\s*(\W.*)": _contains,
    r"(?:is|be)\s+exactly\s*(:)?\s*(.+)": _exactly,
    r"match(?:es)?\s*:?\s*(/.*)": _matches,
    r"(?:is|be)\s+(?:valid\s+JSON|(?:valid\s+)?JSON\s+that\s+fits\s*:?\s*(\W.*))": _valid_json,
    rf"{_TOOL}(?:\s+with\s*:?\s*(.+))?": _calls,
}


def _quoted(text: str) -> str | None:
    """None if it is not in quotes, or if prose follows them."""
    if not (marks := next((kind for kind in _QUOTES if text[0] in kind), None)):
        return None
    inside = text[1:-1]
    if len(text) < 2 or text[-1] not in marks:
        if not re.search(f"[{marks}]", inside):
            raise _Miswritten("its quotes are not closed")
        return None
    # Taken as one text, `does not contain "a" or "b"` would pass whatever the answer held.
    if re.match(rf"(?:[^{marks}\\]|\\.|(?<=\w)['’](?=\w))+[{marks}][\s,;/|&+]", inside, re.DOTALL):
        raise _Miswritten("it quotes more than one text; a check takes one")
    return re.sub(rf"\\([{marks}])", r"\1", inside)


def _json_object(text: str, what: str) -> dict[str, Any]:
    text = text.strip("`").replace("\u00a0", " ")
    try:
        return msgspec.json.decode(
            text if '"' in text and "{“" not in text else text.translate(_STRAIGHT),
            type=dict[str, Any],
        )
    except (msgspec.DecodeError, RecursionError) as error:
        raise _Miswritten(f"no JSON object gives its {what} ({error})") from None
