"""What each kind of check asks of an answer."""

import unicodedata
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from textwrap import shorten
from typing import Any, Self

import msgspec
import regex
from msgspec import Struct

from opik_gate.judging.answer import Answer, Ruling, ToolCall, tool_key
from opik_gate.text.chat import as_text, texts_in, unwrapped
from opik_gate.text.secrets import redact

PATTERN_SECONDS = 1.0
_TOO_SLOW = Ruling(None, f"Its pattern was cut off after {PATTERN_SECONDS:g} s. Simplify it.")
_NOT_JSON = object()
_PLAIN_QUOTES = str.maketrans("“”‘’", "\"\"''", "\u200b\u00ad")


class Facts(Struct, frozen=True):
    """What checks are decided on."""

    answer: Answer
    own_checks: Mapping[str, Ruling]  # by name: what the user's own functions said of it
    traced_tools: Set[str]  # those that have been seen in traces


class Check(Struct, frozen=True):
    def decide(self, facts: Facts) -> Ruling:
        raise NotImplementedError


class Contains(Check, frozen=True):
    text: str
    negated: bool

    def decide(self, facts: Facts) -> Ruling:
        wanted = _folded(self.text)
        for which, texts in _replies(facts.answer, self.negated):
            if any(wanted in _folded(text) for text in texts):
                return Ruling(not self.negated, f"{which} contains it.")
        return Ruling(self.negated, "The response does not contain it.")


class Exactly(Check, frozen=True):
    text: str

    def decide(self, facts: Facts) -> Ruling:
        output, expected = facts.answer.output, _parsed(self.text)
        # An application may wrap its one text, as in {"answer": "…"}.
        only = next(iter(output.values())) if isinstance(output, dict) and len(output) == 1 else 0
        same = any(isinstance(t, str) and t.strip() == self.text.strip() for t in (output, only))
        if expected is not _NOT_JSON:
            same = same or _same_json(unwrapped(expected), unwrapped(_parsed(output)))
        return Ruling(same, f"The response is {'that' if same else 'another text'}.")


class Matches(Check, frozen=True):
    pattern: regex.Pattern[str]
    negated: bool

    @classmethod
    def of(cls, pattern: str, negated: bool) -> Self:
        try:
            return cls(regex.compile(pattern), negated)
        except regex.error as error:
            raise ValueError(f"its pattern is no regular expression ({error})") from None

    def decide(self, facts: Facts) -> Ruling:
        try:
            for which, texts in _replies(facts.answer, self.negated):
                if any(_found(self.pattern, text) for text in texts):
                    return Ruling(not self.negated, f"{which} matches it.")
        except TimeoutError:
            return _TOO_SLOW
        return Ruling(self.negated, "The response does not match it.")


class IsJson(Check, frozen=True):
    validator: Any

    @classmethod
    def of(cls, schema: dict[str, Any]) -> Self:
        from jsonschema import SchemaError, ValidationError, validators
        from referencing import Registry

        def pattern(_: Any, wanted: str, value: Any, __: Any) -> Iterator[ValidationError]:
            if isinstance(value, str) and not _found(regex.compile(wanted), value):
                yield ValidationError("")

        if regex.search(r'"\$(dynamicRef|ref)": "[^#]', as_text(schema)):
            raise ValueError("its schema refers to another, and none is fetched")
        kind = validators.validator_for(schema, validators.Draft202012Validator)
        try:
            kind.check_schema(schema)
        except SchemaError as error:
            raise ValueError(f"that is no JSON Schema ({shorten(error.message, 200)})") from None
        timed = validators.extend(kind, {"pattern": pattern})  # type: ignore[no-untyped-call]
        return cls(timed(schema, registry=Registry()))

    def decide(self, facts: Facts) -> Ruling:
        if (value := _parsed(facts.answer.output)) is _NOT_JSON:
            return Ruling(False, "The response is not JSON.")
        try:
            error = next(self.validator.iter_errors(value), None)
        except TimeoutError:
            return _TOO_SLOW
        except Exception as fault:  # a reference that leads nowhere, or back to itself
            return Ruling(None, shorten(f"Its schema cannot be applied: {fault}", 200))
        if error is None:
            return Ruling(True, "The response is such JSON.")
        rule = shorten(f"{error.validator}: {as_text(error.validator_value)}", 200)
        return Ruling(False, f"The response breaks the schema at {error.json_path} ({rule}).")


class Calls(Check, frozen=True):
    tool: str
    arguments: dict[str, Any]
    negated: bool

    def decide(self, facts: Facts) -> Ruling:
        answer, name = facts.answer, tool_key(self.tool)
        earlier = [call for turn in answer.history for call in turn.tool_calls if self.negated]
        calls = [call for call in earlier + answer.tool_calls if tool_key(call.name) == name]
        if fitting := [call for call in calls if fits(call.arguments, self.arguments)]:
            return Ruling(not self.negated, f"It called {_in_words(fitting[:1])}.")
        if name in map(tool_key, answer.stray_tools):
            return Ruling(
                None,
                f"{self.tool} was called on a thread that belongs to no trial. Start that thread's "
                "work with contextvars.copy_context().run.",
            )
        if calls:
            return Ruling(self.negated, f"It called {_in_words(calls)} instead.")
        others = ", ".join(dict.fromkeys(call.name for call in answer.tool_calls))
        seen = answer.traced and name in map(tool_key, facts.traced_tools)
        if seen or name in answer.watched_tools:
            return Ruling(self.negated, f"It called {f'only {others}' if others else 'no tool'}.")
        if self.negated:
            return Ruling(
                None,
                f"A call of {self.tool} could not have been seen. Check that name, and name the "
                "tool in the policy's `tools`, with its `function` if that has another name.",
            )
        said = f"It called only {others}." if others else "No tool call was seen."
        return Ruling(False, said if answer.traced else f"{said} Its steps are not traced.")


class Own(Check, frozen=True):
    name: str

    def decide(self, facts: Facts) -> Ruling:
        return facts.own_checks[self.name]


def _replies(answer: Answer, earlier_too: bool) -> Iterator[tuple[str, list[str]]]:
    """Each reply as written and, if it is JSON, as the texts in it, which escapes could hide."""
    outputs = {"The response": answer.output}
    for number, turn in enumerate(answer.history if earlier_too else (), 1):
        outputs[f"The reply in turn {number}"] = turn.output
    for which, output in outputs.items():
        data = _parsed(output)
        yield which, [as_text(output), *(() if data is _NOT_JSON else texts_in(data))]


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).translate(_PLAIN_QUOTES).casefold()


def _found(pattern: regex.Pattern[str], text: str) -> bool:
    return bool(pattern.search(text, timeout=PATTERN_SECONDS, concurrent=True))


def _parsed(output: Any) -> Any:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(output) if isinstance(output, str) else output
    return _NOT_JSON


def _same_json(one: Any, other: Any) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same_json(one[k], other[k]) for k in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same_json, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def fits(given: Any, wanted: Any) -> bool:
    """Whether a call's arguments hold those that are wanted."""
    if isinstance(given, dict) and isinstance(wanted, dict):
        return all(name in given and fits(given[name], value) for name, value in wanted.items())
    if isinstance(given, str) != isinstance(wanted, str):  # models pass 18 and "18" alike
        return _same_json(_parsed(given), _parsed(wanted))
    return _same_json(given, wanted)


def _in_words(calls: list[ToolCall]) -> str:
    said = ", ".join(f"{call.name} with {as_text(call.arguments)}" for call in calls)
    return shorten(redact(said), 300)
