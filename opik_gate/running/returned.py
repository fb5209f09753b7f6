"""Seeing a call through: streams are read to their end, and a web response is opened."""

import inspect
import json
from collections.abc import AsyncIterable, Iterator
from contextlib import suppress
from typing import Any

from opik_gate.errors import Blocked
from opik_gate.judging.data import as_data
from opik_gate.text.chat import is_conversation
from opik_gate.users_code import Worker

# Where Starlette, Django, httpx or requests, and Flask keep it.
_BODIES = ("body_iterator", "streaming_content", "body", "content", "response")


def whole(result: Any, worker: Worker) -> Any:
    while inspect.isawaitable(result):
        result = worker.wait_for(result)
    if isinstance(getattr(result, "status_code", None), int) and hasattr(result, "headers"):
        return _body(result, worker)
    if hasattr(result, "stream_events") and hasattr(result, "final_output"):  # the Agents SDK's
        worker.wait_for(_drained(result.stream_events()))
        return result
    if hasattr(result, "source_nodes"):  # LlamaIndex's, which may be a stream
        streams = (getattr(result, name, None) for name in ("async_response_gen", "response_gen"))
        stream = next(filter(None, streams), None) if "Stream" in type(result).__name__ else None
        result = (stream() if callable(stream) else stream) or result
    if isinstance(result, AsyncIterable):
        return _joined(worker.wait_for(_drained(result)))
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
            with suppress(ValueError):  # a token can begin as JSON does
                data = json.loads(data) if data[:1] in '{"' else data
            chunks.append(data)
    return _joined(chunks)


async def _drained(stream: AsyncIterable[Any]) -> list[Any]:
    return [chunk async for chunk in stream]


def _joined(chunks: list[Any]) -> Any:
    pieces = [_piece(chunk) for chunk in chunks]
    if all(isinstance(piece, str) for piece in pieces):
        return "".join(pieces)
    if all(isinstance(piece, str | bytes) for piece in pieces):  # a character may span two
        return b"".join(piece.encode() if isinstance(piece, str) else piece for piece in pieces)
    if all(isinstance(chunk, dict) and "messages" in chunk for chunk in chunks):
        return chunks[-1]  # a graph's state after each step
    if not is_conversation(as_data(chunks)):
        raise Blocked(
            f"The application streamed a {type(chunks[0]).__name__}, and which of it the user "
            "sees is unknown.",
            "Yield the text that the user gets.",
        )
    return chunks


def _piece(chunk: Any) -> Any:
    """The text in a framework's chunk, or in one such as {"token": "…"}."""

    def part(of: Any, name: str) -> Any:
        return of.get(name) if isinstance(of, dict) else getattr(of, name, None)

    if isinstance(chunk, tuple) and len(chunk) == 2:  # LangGraph's message, and whose it is
        return _piece(chunk[0]) if part(chunk[0], "type") != "tool" else ""
    if str(part(chunk, "type")).endswith(("raw_response_event", "_stream_event")):
        chunk = part(chunk, "data")  # the Agents SDK's
        return part(chunk, "delta") if part(chunk, "type") == "response.output_text.delta" else ""
    if isinstance(part(chunk, "delta"), str):
        return part(chunk, "delta")
    if (choices := part(chunk, "choices")) is not None:
        return "".join(part(part(one, "delta"), "content") or "" for one in choices)
    if isinstance(chunk, dict) and chunk.keys() == {"error"} and chunk["error"]:
        raise RuntimeError(f"The application streamed an error: {chunk['error']}")
    if isinstance(chunk, dict) and len(chunk) == 1:
        return next(iter(chunk.values()))
    if part(chunk, "type") in ("tool", "human"):  # a whole message, which is not the reply
        return chunk
    return getattr(chunk, "content", chunk)
