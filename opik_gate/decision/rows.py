"""What a criterion returns, and the arithmetic that all of them share."""

from math import isclose
from typing import Any

from msgspec import Struct


class Row(Struct, kw_only=True):
    threshold: Any
    required: str  # the threshold in words
    observed: Any = None
    found: str = ""  # the observation in words
    passed: bool | None = None  # None: not evaluated
    note: str = ""
    review: str = ""  # a doubt about a whole run, which rules out `ship`


def at_most(value: float, limit: float) -> bool:
    """A value exactly on its threshold passes, whatever binary rounding made of it."""
    return value <= limit or isclose(value, limit, rel_tol=1e-9)


def percent(rate: float) -> str:
    return f"{round(rate * 100, 2):g}%"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def sentences(*parts: str | None) -> str:
    return " ".join(part for part in parts if part)
