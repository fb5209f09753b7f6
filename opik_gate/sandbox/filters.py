"""Opik's filters and truncation."""

import operator
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import unquote_plus

import msgspec

from opik_gate.sandbox.web import Json, refuse

_OPERATORS: dict[str, Callable[[str, str], bool]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "contains": operator.contains,
    "starts_with": str.startswith,
}
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_CUT_AT = 10_001


def matching(records: Iterable[Json], filters: list[Json] | None, fields: set[str]) -> list[Json]:
    found = list(records)
    for one in filters or ():
        if one.get("field") not in fields or one.get("operator") not in _OPERATORS:
            raise refuse(400, f"Invalid filter {one.get('field')} {one.get('operator')}")
        compare, field, key = _OPERATORS[one["operator"]], one["field"], one.get("key")
        wanted = (unquote_plus(one["value"]) if key else one["value"]).lower()
        # A record with no source predates sources, and counts as the SDK's.
        absent = "sdk" if field == "source" else ""
        found = [
            record
            for record in found
            if compare(
                str(record[field].get(key) if key else record.get(field, absent)).lower(), wanted
            )
        ]
    return found


def scored(scores: list[Json], filter: Json) -> bool:
    """A score's name ignores case, and an unknown one matches nothing."""
    compare, name = _COMPARISONS.get(filter["operator"], operator.eq), filter["key"].lower()
    named = (s for s in scores if s["name"].lower() == name)
    return any(compare(score["value"], float(filter["value"])) for score in named)


def cut_whole(value: Any) -> Any:
    """A value that is too long comes back as a broken string, whatever it was."""
    text = msgspec.json.encode(value)
    return value if len(text) <= _CUT_AT else text[:_CUT_AT].decode(errors="ignore")


def cut_strings(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: cut_strings(part) for key, part in value.items()}
    if isinstance(value, list):
        return [cut_strings(part) for part in value]
    return value[:1000] + "..." if isinstance(value, str) and len(value) > 1000 else value
