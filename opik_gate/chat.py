"""Chat messages in what an application was given and returned, as SDKs and frameworks log them."""

import json
import re
from collections.abc import Iterator
from typing import Any

RESUME_KEY = "__resume__"  # how Opik logs the answer to a LangGraph interrupt
THREAD_KEY = re.compile(r"(thread|session|conversation|chat)_?id", re.IGNORECASE)
_BASE64 = re.compile(r'(?<=[",])[A-Za-z0-9+/]{2000,}={0,2}(?=")')
_JUDGE_CHARACTERS = 100_000
_USER, _ASSISTANT = ("user", "human"), ("assistant", "ai", "model", "AIMessageChunk")


def answer_of(output: Any) -> Any:
    """Of a graph's whole state or a whole conversation, only what the user was last told."""
    output = _unwrapped(output)
    if isinstance(output, dict) and output.get("__interrupt__"):
        return {"__interrupt__": output["__interrupt__"]}
    messages = output.get("messages") if isinstance(output, dict) else output
    for message in reversed(messages) if isinstance(messages, list) else ():
        if _role(message) in _USER:
            break
        if _role(message) in _ASSISTANT:
            return _text(message) or message  # with no text, it is a call of a tool
    return output


def for_the_judge(given: Any, history: list[Any] | None, output: Any) -> dict[str, Any]:
    """The rest of a graph's state goes beside the input, where a right tool result is no pass."""
    context = {"history": history} if history else {}
    if (answer := answer_of(output)) is not _unwrapped(output):
        context["final_state"] = _unwrapped(output)
    shown = {"input": given, **context} if context else given
    return {"input": bounded(shown, _JUDGE_CHARACTERS), "output": answer}


def bounded(value: Any, characters: int) -> Any:
    """For a model: without base64, and cut in the middle if it is still too long."""
    text = json.dumps(value, ensure_ascii=False)
    shorter = _BASE64.sub(lambda found: f"[{len(found[0]):,} characters of base64]", text)
    if len(shorter) > characters:
        return f"{shorter[: characters // 2]} [...] {shorter[-characters // 2 :]}"
    return value if shorter == text else json.loads(shorter)


def names_a_thread(given: Any) -> bool:
    if not isinstance(given, dict):
        return False
    return any(THREAD_KEY.fullmatch(key) or names_a_thread(value) for key, value in given.items())


def without_reply(given: Any, output: Any) -> Any:
    """Opik logs an input by reference, so it shows what the application went on to append."""
    if isinstance(given, dict):
        return {key: without_reply(value, output) for key, value in given.items()}
    if not (isinstance(given, list) and given):
        return given
    said = set(texts_in(answer_of(output)))
    questions = [n for n, message in enumerate(given) if _role(message) in _USER]
    if questions and _role(given[-1]) in _ASSISTANT and _text(given[-1]) in said:
        return given[: questions[-1] + 1]
    return given


def texts_in(value: Any) -> Iterator[str]:
    """Values only: keys such as `output` and `content` are the logging's, not the user's."""
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from texts_in(part)
    elif value is not None:
        yield str(value)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _unwrapped(output: Any) -> Any:
    wrapped = (
        isinstance(output, dict) and "output" in output and output.keys() <= {"input", "output"}
    )
    return output["output"] if wrapped else output


def _role(message: Any) -> Any:
    if isinstance(message, dict):
        return message.get("role") or message.get("type")
    return message[0] if isinstance(message, list) and len(message) == 2 else None


def _text(message: Any) -> str:
    content = message.get("content") if isinstance(message, dict) else message[1]
    if isinstance(content, list):
        parts = (part.get("text") if isinstance(part, dict) else part for part in content)
        return "".join(part for part in parts if isinstance(part, str))
    return "" if content is None else as_text(content)
