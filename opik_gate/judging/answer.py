"""What an application said and did, and a ruling on that."""

from typing import Any

from msgspec import Struct, to_builtins

from opik_gate.chat import as_text, bounded

_CONTEXT_CHARACTERS = 100_000


class ToolCall(Struct, frozen=True, omit_defaults=True):
    name: str
    arguments: dict[str, Any]
    result: Any = None
    error: str | None = None


class Turn(Struct, frozen=True, omit_defaults=True):
    """An earlier exchange of the conversation."""

    input: Any
    output: Any = None
    tool_calls: list[ToolCall] = []


class Answer(Struct, frozen=True):
    output: Any  # what the user was told: text, or JSON data. Empty if it only called tools
    tool_calls: list[ToolCall] = []
    history: list[Turn] = []
    traced: bool = False  # its steps could be seen, so a traced tool's call would have been
    stray_tools: list[str] = []  # called while it was made, by it or by another trial

    @property
    def text(self) -> str:
        return as_text(self.output)

    def context(self, given: Any) -> Any:
        """All that a judge is shown beside the output. Right words here are no pass."""
        parts = {"history": self.history, "tool_calls": self.tool_calls}
        more = {name: to_builtins(part) for name, part in parts.items() if part}
        return bounded({"input": given, **more} if more else given, _CONTEXT_CHARACTERS)


class Ruling(Struct, frozen=True):
    passed: bool | None  # None: it could not be decided
    reason: str
