"""What a rule returns: a criterion's row, or a review item."""

from math import isclose
from typing import Any

from msgspec import Struct

RUN_AGAIN = "Run the suite again."


class ReviewItem(Struct, frozen=True):
    """Something that a person must look at before the candidate can ship."""

    why: str
    item_id: str | None = None  # None: it is about the whole run
    remedy: str | None = None  # None: fix it, or accept the run
    quote: str = ""  # words from a trace or the judge, which may be a customer's


class Row(Struct, kw_only=True):
    threshold: Any
    required: str  # the threshold in words
    observed: Any = None
    found: str = ""  # the observation in words
    passed: bool | None = None  # None: not evaluated
    note: str = ""
    review_item: ReviewItem | None = None


def at_most(value: float, limit: float) -> bool:
    """A value exactly on its threshold passes, whatever binary rounding made of it."""
    return value <= limit or isclose(value, limit, rel_tol=1e-9)
