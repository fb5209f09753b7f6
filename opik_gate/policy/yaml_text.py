"""YAML to plain data, with the line of every key and within fixed limits.

Scalars stay text, for the model to interpret: YAML alone reads `010` as 8 and the tag `no` as
false, and lets a repeated key silently win.
"""

import json
import re
from contextlib import suppress
from typing import Any

import msgspec
import yaml

MAX_DEPTH = 16
MAX_VALUES = 50_000  # counted with every alias expanded

_USUAL_CAUSES = {
    rb"```": "remove the Markdown code fence",
    rb"(?m)^ *\t": "indent with spaces, not tabs",
    rb"(?m)^ *\*": "quote text that starts with *",
}

KeyPath = tuple[str | int, ...]


class YamlError(Exception):
    """The message names the cause and, where there is one, the line."""


def decoded(text: bytes) -> str:
    """Without what pasting from a web page or a chat adds: a code fence and no-break spaces."""
    try:
        pasted = text.decode(json.detect_encoding(text))
    except UnicodeDecodeError as error:
        raise YamlError(f"byte {error.start + 1} is not plain text; save it as UTF-8") from None
    return re.sub(r"(?m)^```\w* *(?=\r?$)", "", re.sub("[\u00a0\u202f]", " ", pasted))


def read_yaml(text: bytes) -> tuple[Any, dict[KeyPath, int]]:
    reader = _Reader(text := decoded(text).encode())
    try:
        return reader.document(), reader.lines
    except yaml.reader.ReaderError as error:
        raise YamlError(
            f"byte {error.position + 1} is not plain text ({error.reason}); save it as UTF-8"
        ) from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = next(
            (f"; {fix}" for sign, fix in _USUAL_CAUSES.items() if re.search(sign, text)), ""
        )
        raise YamlError(f"line {line} is not valid YAML: {error.problem}{hint}") from None


class _Reader:
    def __init__(self, text: bytes) -> None:
        self.events = yaml.parse(text, Loader=yaml.CBaseLoader)
        self.lines: dict[KeyPath, int] = {}
        self.anchors: dict[str, tuple[Any, int]] = {}
        self.values = 0

    def document(self) -> Any:
        found = None
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                value = self.value(next(self.events), ())
                if value is not None and found is not None:
                    raise _error(event, "a second YAML document starts here; keep only one")
                found = found if value is None else value
        return found

    def value(self, event: Any, path: KeyPath) -> Any:
        if len(path) > MAX_DEPTH:
            raise _error(event, f"values nest deeper than the limit of {MAX_DEPTH} levels")
        before = self.values
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise _error(
                    event, f"no anchor is named {event.anchor}; quote text that starts with *"
                )
            value, size = self.anchors[event.anchor]
        elif getattr(event, "tag", None) and not event.tag.startswith("tag:yaml.org"):
            raise _error(event, f"{event.tag} is a YAML tag; quote text that starts with !")
        elif isinstance(event, yaml.ScalarEvent) and _is_data(path):
            value, size = event.value if event.style else _typed(event.value), 1
        elif isinstance(event, yaml.ScalarEvent):
            empty = not event.value.strip() or (
                not event.style and event.value.lower() in ("~", "null")
            )
            value, size = None if empty else event.value.strip(), 1
        elif isinstance(event, yaml.SequenceStartEvent):
            value, size = self.sequence(path), 1
        else:
            value, size = self.mapping(path), 1
        self.values += size
        if self.values > MAX_VALUES:
            raise _error(event, f"it expands to more than the limit of {MAX_VALUES:,} values")
        if event.anchor:
            self.anchors[event.anchor] = value, self.values - before
        return value

    def sequence(self, path: KeyPath) -> list[Any]:
        values: list[Any] = []
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            self.lines[*path, len(values)] = _line(event)
            values.append(self.value(event, (*path, len(values))))
        return values

    def mapping(self, path: KeyPath) -> dict[str, Any]:
        values: dict[str, Any] = {}
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            if not isinstance(key := self.value(event, ("",) * (len(path) + 1)), str):
                raise _error(event, "a key must be plain text")
            if key in values:
                raise _error(event, f"the key {key} is repeated from line {self.lines[*path, key]}")
            self.lines[*path, key] = _line(event)
            values[key] = self.value(next(self.events), (*path, key))
        merged = values.pop("<<") if isinstance(values.get("<<"), dict) else {}
        return merged | values


def _is_data(path: KeyPath) -> bool:
    """A tool's `returns` has no model to interpret it."""
    inner = path[2:] if path[:1] == ("suites",) else path
    return inner[:1] == ("tools",) and inner[2:3] == ("returns",)


def _typed(text: str) -> Any:
    with suppress(ValueError):
        return msgspec.json.decode(text.lower() if text not in ("", "~") else "null")
    return text


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _error(event: Any, problem: str) -> YamlError:
    return YamlError(f"on line {_line(event)}, {problem}")
