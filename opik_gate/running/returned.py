"""Seeing a call through: streams are read to their end, and a web response is opened."""

import inspect
import json
from collections.abc import AsyncIterable, Iterator
from contextlib import suppress
from typing import Any

from opik_gate.users_code import Worker

# Where Starlette, Django, httpx or requests, and Flask keep it.
_BODIES = ("body_iterator", "streaming_content", "body", "content", "response")


def whole(result: Any, worker: Worker) -> Any:
    while inspect.isawaitable(result):
        result = worker.wait_for(result)
    if isinstance(getattr(result, "status_code", None), int) and hasattr(result, "headers"):
        return _body(result, worker)
    if isinstance(result, AsyncIterable):
        return _joined(worker.wait_for(_listed(result)))
    return _joined(list(result)) if isinstance(result, Iterator) else result


def _body(response: Any, worker: Worker) -> Any:
    if response.status_code >= 300:  # an error page would pass every negative assertion
        raise RuntimeError(f"The application answered with the status {response.status_code}.")
    if (name := next((name for name in _BODIES if hasattr(response, name)), None)) is None:
        return response
    body = getattr(response, name)
    body = whole(iter(body) if name == "response" else body, worker)
    kind = response.headers.get("content-type", "")
    with suppress(TypeError, ValueError):
        if "event-stream" in kind:
            return _of_events(body.decode() if isinstance(body, bytes) else body)
        return json.loads(body) if "json" in kind else body
    return body


def _of_events(stream: str) -> Any:
    """Server-sent events. Left in their framing, a word that two of them share would be missed."""
    chunks = []
    for event in stream.replace("\r\n", "\n").split("\n\n"):
        lines = [line[5:].removeprefix(" ") for line in event.split("\n") if line[:5] == "data:"]
        if lines and (data := "\n".join(lines)) != "[DONE]":
            chunks.append(json.loads(data) if data[:1] in '{"' and len(data) > 1 else data)
    return _joined(chunks)


async def _listed(stream: AsyncIterable[Any]) -> list[Any]:
    return [chunk async for chunk in stream]


def _joined(chunks: list[Any]) -> Any:
    pieces = [_piece(chunk) for chunk in chunks]
    if all(isinstance(piece, str) for piece in pieces):
        return "".join(pieces)
    if all(isinstance(piece, str | bytes) for piece in pieces):  # a character may span two
        return b"".join(piece.encode() if isinstance(piece, str) else piece for piece in pieces)
    return chunks


def _piece(chunk: Any) -> Any:
    """Of a LangChain or OpenAI chunk, or one such as {"token": "…"}, its text."""

    def part(of: Any, name: str) -> Any:
        return of.get(name) if isinstance(of, dict) else getattr(of, name, None)

    if (choices := part(chunk, "choices")) is not None:
        return "".join(part(part(one, "delta"), "content") or "" for one in choices)
    if isinstance(chunk, dict) and len(chunk) == 1:
        return next(iter(chunk.values()))
    if part(chunk, "type") in ("tool", "human"):  # a whole message, which is not the reply
        return chunk
    return getattr(chunk, "content", chunk)
