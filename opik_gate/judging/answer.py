"""What an application said and did, and a ruling on that."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgspec import Struct, ValidationError, convert, to_builtins
from msgspec.structs import replace

from opik_gate.text.chat import as_text, bounded

_CONTEXT_CHARACTERS = 100_000
_RESULT_CHARACTERS = 20_000


class ToolError(Struct, frozen=True):
    type: str
    message: str = ""


class ToolCall(Struct, frozen=True, omit_defaults=True):
    name: str
    arguments: dict[str, Any]
    result: Any = None
    error: ToolError | None = None


class Turn(Struct, frozen=True, omit_defaults=True):
    """An earlier exchange of the conversation."""

    input: Any
    output: Any = None
    tool_calls: list[ToolCall] = []


class Answer(Struct, frozen=True):
    output: Any  # what the user was told: text, or JSON data. Empty if it only called tools
    tool_calls: list[ToolCall] = []
    history: list[Turn] = []
    traced: bool = False  # its model calls or tools could be seen
    watched_tools: list[str] = []  # the keys of those that are intercepted
    stray_tools: list[str] = []  # called while it was made, by it or by another trial

    @property
    def text(self) -> str:
        return as_text(self.output)

    def context(self, given: Any) -> Any:
        """What a judge is shown beside the output. Only the output can satisfy an assertion."""
        calls = [replace(c, result=bounded(c.result, _RESULT_CHARACTERS)) for c in self.tool_calls]
        parts = {"history": bounded(to_builtins(self.history), _CONTEXT_CHARACTERS)}
        more = {
            name: part
            for name, part in (parts | {"tool_calls": to_builtins(calls)}).items()
            if part
        }
        given = bounded(given, _CONTEXT_CHARACTERS)
        return {"input": given, **more} if more else given


class Ruling(Struct, frozen=True):
    passed: bool | None  # None: it could not be decided
    reason: str


def tool_key(name: str) -> str:
    """CrewAI's model calls the tool "Refund order" as `refund_order`."""
    return re.sub(r"\W+", "_", name.strip()).casefold()


def recorded_calls(turn: Mapping[str, Any]) -> list[ToolCall]:
    """As capture stores them in an item's data, and in each turn of its history."""
    with suppress(ValidationError):  # a column of the user's own
        return convert(turn.get("tool_calls", []), list[ToolCall])
    return []
