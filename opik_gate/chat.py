"""Chat messages in what an application was given and returned, as SDKs and frameworks log them."""

import json
import re
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

RESUME_KEY = "__resume__"  # how Opik logs the answer to a LangGraph interrupt
THREAD_KEY = re.compile(r"(thread|session|conversation|chat)_?id", re.IGNORECASE)
_ANSWER_KEY = re.compile(r"(\w+_)?(answer|output|response|reply)|__interrupt__")
_QUESTION_KEY = re.compile(r"(user_)?(message|question|query|input|text)")
_BASE64 = re.compile(r'(?<=[",])[A-Za-z0-9+/]{2000,}={0,2}(?=")')
_USER, _ASSISTANT = ("user", "human"), ("assistant", "ai", "model", "AIMessageChunk")


def answer_of(output: Any) -> Any:
    """Of a graph's whole state or a whole conversation, only what the user was told this turn."""
    output = unwrapped(output)
    state = output if isinstance(output, dict) else {}
    replies = [message for message in this_turn(output) if _role(message) in _ASSISTANT]
    messages = state.get("messages") if state else output
    talk = isinstance(messages, list) and any(_role(message) in _USER for message in messages)
    if not (replies or talk or state.get("__interrupt__")):
        return output
    # Every one of them: what an earlier reply leaks is not taken back by a later one.
    said = [text for text in map(_text, replies) if text]
    reply = said if said[1:] else "".join(said)
    others = {key: value for key, value in state.items() if value and _ANSWER_KEY.fullmatch(key)}
    if others and said:
        return others | {"messages": reply}
    return others or reply


def this_turn(output: Any) -> list[Any]:
    """The messages since the user's last, if the output is a message or holds some."""
    output = unwrapped(output)
    if isinstance(output, dict) and isinstance(choices := output.get("choices"), list):
        replies = (one.get("message") for one in choices if isinstance(one, dict))
        return [{"role": "assistant"} | reply for reply in replies if isinstance(reply, dict)]
    if isinstance(output, dict):
        output = [output] if _role(output) in _ASSISTANT else output.get("messages")
    messages = output if isinstance(output, list) else []
    return list(takewhile(lambda message: _role(message) not in _USER, reversed(messages)))[::-1]


def without_base64(value: Any) -> Any:
    text = json.dumps(value, ensure_ascii=False)
    shorter = _BASE64.sub(lambda found: f"[{len(found[0]):,} characters of base64]", text)
    return value if shorter == text else json.loads(shorter)


def bounded(value: Any, characters: int) -> Any:
    """For a model: without base64, and cut in the middle if it is still too long."""
    text = json.dumps(value := without_base64(value), ensure_ascii=False)
    if len(text) > characters:
        return f"{text[: characters // 2]} [...] {text[-characters // 2 :]}"
    return value


def valid_unicode(text: str) -> str:
    """A stream that is cut inside an emoji leaves half of one, which UTF-8 cannot hold."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def names_a_thread(given: Any) -> bool:
    if not isinstance(given, dict):
        return False
    return any(THREAD_KEY.fullmatch(key) or names_a_thread(value) for key, value in given.items())


def without_reply(given: Any, output: Any, question: str | None = None) -> Any:
    """Opik logs an input by reference, so it shows what the application went on to append."""
    if isinstance(given, dict):
        apart = (value for key, value in given.items() if _QUESTION_KEY.fullmatch(key))
        question = next((value for value in apart if isinstance(value, str)), question)
        return {key: without_reply(value, output, question) for key, value in given.items()}
    if not (isinstance(given, list) and given and _role(given[-1]) in _ASSISTANT):
        return given
    asked = [n for n, message in enumerate(given) if _role(message) in _USER]
    if not asked or _text(given[-1]) not in texts_in(answer_of(output)):
        return given
    if question is None:
        return given[: asked[-1] + 1]
    # The list is only the history. Unless the question was appended too, the bot repeated itself.
    return given[: asked[-1]] if _text(given[asked[-1]]) == question else given


def texts_in(value: Any) -> Iterator[str]:
    """Values only: keys such as `output` and `content` are the logging's, not the user's."""
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from texts_in(part)
    elif value is not None:
        yield str(value)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def unwrapped(output: Any) -> Any:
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
