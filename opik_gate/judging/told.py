"""What the user was told, from what an application returned or a trace logged."""

import dataclasses
import json
import re
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, time, timedelta
from enum import Enum
from numbers import Number
from pathlib import PurePath
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from opik_gate.chat import answer_of, texts_in, valid_unicode
from opik_gate.errors import Blocked

_AS_TEXT = (Number, date, time, timedelta, UUID, PurePath)
_DEEPEST = 50
_SAYS = re.compile(r"(\w+_)?(answer|output|response|reply|result|text|content|messages?)")


class _Unknown(dict[str, Any]):
    """Stands for an object whose text, if it has any, we cannot tell."""

    def __init__(self, value: object) -> None:
        self.kind = type(value).__name__
        self.parts = [name for name in dir(value) if not name.startswith("_")]


def as_data(value: Any, depth: int = 0) -> Any:
    """As JSON holds it. Opik's own encoder would hide bytes in base64, and objects in a repr."""
    if isinstance(value, Enum):
        return as_data(value.value, depth)
    if isinstance(value, str):
        return valid_unicode(str(value))
    if value is None or type(value) in (bool, int, float):
        return value
    if isinstance(value, bytes | bytearray | memoryview):
        return _text_of(bytes(value), nested=depth > 0)
    if depth < _DEEPEST and (fields := _fields(value)) is not None:
        return {_key(name): as_data(part, depth + 1) for name, part in fields.items()}
    if depth < _DEEPEST and isinstance(value, list | tuple | set | frozenset):
        return [as_data(part, depth + 1) for part in value]
    if type(value).__module__ == "numpy":
        return as_data(value.tolist(), depth + 1)
    return str(value) if isinstance(value, _AS_TEXT) else _Unknown(value)


def told_in(data: Any) -> Any:
    """An empty text if the user was told nothing."""
    told = answer_of(data)
    if (unknown := _first_unknown(told)) is not None:
        raise Blocked(
            f"The application returned a {unknown.kind}, and which of its parts the user sees is "
            f"unknown: {', '.join(unknown.parts[:20]) or 'it has none'}.",
            "Return its text instead.",
        )
    return "" if _says_nothing(told) else told


def _says_nothing(told: Any) -> bool:
    """{"entities": []} says something, where {"answer": null, "error": "…"} does not."""
    if not isinstance(told, dict):
        return not any(text.strip() for text in texts_in(told))
    if said := [part for name, part in told.items() if _SAYS.fullmatch(name)]:
        return all(map(_says_nothing, said))
    return all(part in (None, "") for part in told.values())


def _fields(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, BaseModel):
        computed = type(value).model_computed_fields
        return dict(value) | {name: getattr(value, name) for name in computed}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {one.name: getattr(value, one.name, None) for one in dataclasses.fields(value)}
    names = getattr(value, "_fields", None) or getattr(value, "__struct_fields__", None)
    return {name: getattr(value, name) for name in names} if isinstance(names, tuple) else None


def _key(name: Any) -> str:
    key = as_data(name, _DEEPEST)
    return key if isinstance(key, str) else json.dumps(key) if key else str(name)


def _text_of(content: bytes, nested: bool) -> str:
    with suppress(UnicodeDecodeError):
        if "\0" not in (text := content.decode("utf-8-sig")):
            return text
    if nested:  # an image beside the text, say
        return b64encode(content).decode()
    raise Blocked(
        "The application returned bytes that are not UTF-8 text, which no assertion can read.",
        "Return the text that the user gets.",
    )


def _first_unknown(data: Any) -> _Unknown | None:
    if isinstance(data, _Unknown) or not isinstance(data, dict | list):
        return data if isinstance(data, _Unknown) else None
    found = map(_first_unknown, data.values() if isinstance(data, dict) else data)
    return next((one for one in found if one is not None), None)
