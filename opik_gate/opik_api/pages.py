"""Complete paged reads: every record once, or an error."""

from collections.abc import Callable
from typing import Any

from opik_gate.errors import Blocked
from opik_gate.opik_api import wire
from opik_gate.opik_api.client import TRY_AGAIN, BadRead, Opik, TooLarge, rereading
from opik_gate.opik_api.concurrency import in_parallel

MAX_RECORDS = 1_000_000
PAGE_BYTES = 48_000_000


def read_all[R: wire.Record, T](
    opik: Opik, path: str, shape: type[R], convert: Callable[[R], T], size: int, **params: Any
) -> dict[str, T]:
    """Records are converted page by page, so that only what `convert` keeps stays in memory.

    Every query is costly, so pages start large and shrink only if one turns out too heavy.
    """

    def page(number: int) -> tuple[dict[str, T], int]:
        query = {**params, "page": number, "size": size}
        most = PAGE_BYTES if size > 1 else None
        reply = opik.read("GET", path, wire.Page[shape], query, most_bytes=most)  # type: ignore[valid-type]
        records: list[R] = reply.content
        return {record.id: convert(record) for record in records}, reply.total

    def whole() -> dict[str, T]:
        found, total = page(1)
        if total > MAX_RECORDS:
            raise Blocked(
                f"Opik has {total:,} records at {path}; the limit is {MAX_RECORDS:,}.",
                "Split the suite into smaller ones.",
            )
        for records, _ in in_parallel(page, range(2, -(-total // size) + 1)):
            found |= records
        # Pages are offsets into a live table: records can slip between them, and more can arrive.
        if len(found) < total:
            raise BadRead(
                f"Opik's pages of {path} held {len(found):,} of {total:,} records.", TRY_AGAIN
            )
        return found

    while True:
        try:
            return rereading(whole)
        except TooLarge:
            if size == 1:
                raise
            size = max(1, size // 4)


def read_list[R: wire.Record](
    opik: Opik, path: str, shape: type[R], size: int = 1000, **params: Any
) -> list[R]:
    return list(read_all(opik, path, shape, lambda record: record, size, **params).values())


def equals(field: str, value: str, key: str | None = None) -> dict[str, str]:
    return {"field": field, "operator": "=", "value": value} | ({"key": key} if key else {})
