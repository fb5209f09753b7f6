"""Requests, replies and routes."""

import gzip
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import msgspec

Json = dict[str, Any]


@dataclass
class Request:
    method: str
    path: str
    query: dict[str, str]
    headers: dict[str, str]
    body: Any = None

    def listed(self, name: str) -> list[Any]:
        """List-valued parameters are JSON text."""
        try:
            return msgspec.json.decode(self.query.get(name) or "[]", type=list)
        except ValueError:
            raise refuse(400, f"Invalid query param {name}") from None


@dataclass
class Reply(Exception):
    """Returned, or raised to refuse a request."""

    status: int = 204
    body: bytes = b""
    content_type: str = "application/json"
    headers: dict[str, str] = field(default_factory=dict)

    @cached_property
    def gzipped(self) -> bytes:
        return gzip.compress(self.body, 4)


def json_reply(value: Any, status: int = 200, **headers: str) -> Reply:
    return Reply(status, msgspec.json.encode(value), headers=headers)


def refuse(status: int, message: str, **headers: str) -> Reply:
    return json_reply({"code": status, "message": message}, status, **headers)


def invalid(status: int, message: str) -> Reply:
    """Opik's other error shape."""
    return json_reply({"errors": [message]}, status)


def stream(records: list[Json]) -> Reply:
    lines = b"".join(msgspec.json.encode(record) + b"\r\n" for record in records)
    return Reply(200, lines, "application/octet-stream")


def page(request: Request, records: list[Any], show: Callable[[Any], Json] = dict) -> Json:
    number, size = int(request.query.get("page") or 1), int(request.query.get("size") or 10)
    if number < 1 or size < 1:
        raise invalid(400, "page and size must be greater than or equal to 1")
    content = [show(record) for record in records[(number - 1) * size : number * size]]
    return {"page": number, "size": len(content), "total": len(records), "content": content}


def present(record: Json) -> Json:
    """Opik leaves null fields out."""
    return {key: value for key, value in record.items() if value is not None}


@dataclass
class Route:
    method: str
    pattern: re.Pattern[str]
    handler: Callable[..., Any]
    writes: bool
    anonymous: bool  # with a bad key it is answered as for a stranger, instead of with 401
    bucket: str | None


class Routes(list[Route]):
    def __call__[F: Callable[..., Any]](
        self,
        signature: str,
        *,
        writes: bool = False,
        anonymous: bool = False,
        bucket: str | None = None,
    ) -> Callable[[F], F]:
        method, path = signature.split()
        path = path if path.startswith("/") else f"/api/v1/private/{path}"
        pattern = re.compile(path.replace("{id}", "([0-9a-f-]{36})") + "/?")

        def register(handler: F) -> F:
            self.append(Route(method, pattern, handler, writes, anonymous, bucket))
            return handler

        return register
