"""Python values as JSON holds them, with no text lost on the way."""

import dataclasses
import json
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

from opik_gate.errors import Blocked
from opik_gate.text.chat import valid_unicode

_AS_TEXT = (Number, date, time, timedelta, UUID, PurePath)
_DEEPEST = 50


class Unknown(dict[str, Any]):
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
    return str(value) if isinstance(value, _AS_TEXT) else Unknown(value)


def _fields(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, BaseModel):
        computed = type(value).model_computed_fields
        return dict(iter(value)) | {name: getattr(value, name) for name in computed}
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


def is_unknown(data: Any) -> bool:
    return isinstance(data, Unknown)


def first_unknown(data: Any) -> Unknown | None:
    if isinstance(data, Unknown) or not isinstance(data, dict | list):
        return data if isinstance(data, Unknown) else None
    found = map(first_unknown, data.values() if isinstance(data, dict) else data)
    return next((one for one in found if one is not None), None)
