"""Complete paged reads: every record once, or an error."""

from collections.abc import Callable
from typing import Any, TypeVar

from opik_gate.concurrency import in_parallel
from opik_gate.errors import Blocked
from opik_gate.opik_api import wire
from opik_gate.opik_api.client import TRY_AGAIN, BadRead, Opik, rereading

R = TypeVar("R", bound=wire.Record)
T = TypeVar("T")

MAX_RECORDS = 1_000_000
_PAGE_BYTES = 6_000_000


def read_all(
    opik: Opik,
    path: str,
    shape: type[R],
    convert: Callable[[R], T],
    *,
    first_size: int,
    most_size: int = 0,
    **params: Any,
) -> dict[str, T]:
    """Records are converted page by page, so that only what `convert` keeps stays in memory.

    With `most_size`, the first page is a probe that sizes the others by their weight.
    """

    def page(number: int, size: int) -> tuple[dict[str, T], int, int]:
        query = {**params, "page": number, "size": size}
        reply, weight = opik.read("GET", path, wire.Page[shape], query)  # type: ignore[valid-type]
        records: list[R] = reply.content
        return {record.id: convert(record) for record in records}, reply.total, weight

    def whole() -> dict[str, T]:
        found, total, weight = page(1, first_size)
        if total > MAX_RECORDS:
            raise Blocked(
                f"Opik has {total:,} records at {path}; the limit is {MAX_RECORDS:,}.",
                "Split the suite into smaller ones.",
            )
        totals = {total}
        if total > first_size:
            size = max(1, min(most_size, _PAGE_BYTES * first_size // weight)) if most_size else 0
            numbers = range(1 if size else 2, -(-total // (size or first_size)) + 1)
            if size:
                found = {}
            for records, also, _ in in_parallel(lambda n: page(n, size or first_size), numbers):
                found |= records
                totals.add(also)
        # Pages are offsets into a live table, so records can repeat or slip between them.
        if totals != {len(found)}:
            raise BadRead(
                f"Opik's pages of {path} held {len(found):,} of {max(totals):,} records.", TRY_AGAIN
            )
        return found

    return rereading(whole)


def read_list(opik: Opik, path: str, shape: type[R], size: int = 1000, **params: Any) -> list[R]:
    return list(read_all(opik, path, shape, lambda r: r, first_size=size, **params).values())


def equals(field: str, value: str, key: str | None = None) -> dict[str, str]:
    return {"field": field, "operator": "=", "value": value} | ({"key": key} if key else {})
