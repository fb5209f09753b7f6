"""Chat messages in what an application was given and returned, as SDKs and frameworks log them."""

import json
import re
from collections.abc import Iterator
from typing import Any

RESUME_KEY = "__resume__"  # how Opik logs the answer to a LangGraph interrupt
THREAD_KEY = re.compile(r"(thread|session|conversation|chat)_?id", re.IGNORECASE)
_QUESTION_KEY = re.compile(r"(user_)?(message|question|query|input|text)")
_BASE64 = re.compile(r'(?<=[",])[A-Za-z0-9+/]{2000,}={0,2}(?=")')
_USER, _ASSISTANT = ("user", "human"), ("assistant", "ai", "model", "AIMessageChunk")


def answer_of(output: Any) -> Any:
    """For showing a logged output: of a conversation, only the replies of this turn."""
    output = unwrapped(output)
    return (is_conversation(output) and replies_in(output)) or output


def is_conversation(output: Any) -> bool:
    """Whether it is a model's message, a list of messages, or a state that holds them."""
    return any(_role(message) in _USER + _ASSISTANT for message in _messages(output))


def replies_in(output: Any, given: Any = None) -> Any:
    """Every reply of this turn: what an earlier one leaks is not taken back by a later one."""
    replies = (message for message in this_turn(output, given) if _role(message) in _ASSISTANT)
    said = [text for text in map(text_of, replies) if text]
    return said if said[1:] else "".join(said)


def this_turn(output: Any, given: Any = None) -> list[Any]:
    """The messages since the user's last. A graph's critic may write as the user too."""
    messages, texts = _messages(output), set(texts_in(given))
    asked = [number for number, message in enumerate(messages) if is_users(message)]
    really = [number for number in asked if text_of(messages[number]) in texts]
    return messages[(really or asked or [-1])[-1] + 1 :]


def is_message(value: Any) -> bool:
    return _role(value) in (*_USER, *_ASSISTANT, "system", "developer", "tool")


def is_users(message: Any) -> bool:
    return _role(message) in _USER


def only_text(message: Any) -> str | None:
    """None if it holds an image or a file too."""
    return text_of(message) if all(map(_text_of_part, _parts(message))) else None


def question_in(given: Any) -> str | None:
    """The one text of an input such as {"query": "…"}, or of a lone message of the user's."""
    [value] = given.values() if isinstance(given, dict) and len(given) == 1 else [None]
    if isinstance(value, list) and len(value) == 1 and is_users(value[0]):
        return only_text(value[0])
    return value if isinstance(value, str) and RESUME_KEY not in given else None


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
    if not asked or text_of(given[-1]) not in texts_in(answer_of(output)):
        return given
    if question is None:
        return given[: asked[-1] + 1]
    # The list is only the history. Unless the question was appended too, the bot repeated itself.
    return given[: asked[-1]] if text_of(given[asked[-1]]) == question else given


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


def _messages(output: Any) -> list[Any]:
    output = unwrapped(output)
    if isinstance(output, dict) and isinstance(choices := output.get("choices"), list):
        replies = (one.get("message") for one in choices if isinstance(one, dict))
        return [{"role": "assistant"} | reply for reply in replies if isinstance(reply, dict)]
    if isinstance(output, dict):
        output = [output] if _role(output) in _ASSISTANT else output.get("messages")
    return output if isinstance(output, list) else []


def _opened(message: Any) -> dict[str, Any]:
    """As a dict with its role, though it was a pair, or an event of Google ADK's."""
    if isinstance(message, list) and len(message) == 2:
        return {"role": message[0], "content": message[1]}
    if not isinstance(message, dict):
        return {}
    if isinstance(inner := message.get("content"), dict) and "parts" in inner:
        return {} if message.get("partial") else inner  # the whole text follows the partial ones
    return message if message.keys() & {"content", "parts", "blocks", "tool_calls"} else {}


def _role(message: Any) -> Any:
    role = _opened(message).get("role") or _opened(message).get("type")
    if role in _USER and any(map(_is_a_tools_result, _parts(message))):
        return "tool"  # as Anthropic, Google and OpenTelemetry send it
    return role


def _is_a_tools_result(part: Any) -> bool:
    kinds = ("tool_result", "tool_call_response")
    return isinstance(part, dict) and bool(
        part.get("function_response") or part.get("type") in kinds
    )


def _parts(message: Any) -> list[Any]:
    found = (_opened(message).get(key) for key in ("content", "parts", "blocks", "refusal"))
    content: Any = next((one for one in found if one not in (None, "", [])), [])
    return content if isinstance(content, list) else [as_text(content)]


def text_of(message: Any) -> str:
    return "".join(map(_text_of_part, _parts(message)))


def _text_of_part(part: Any) -> str:
    if isinstance(part, dict):
        if part.get("thought") or part.get("type") in ("thinking", "reasoning"):
            return ""
        is_text = part.get("type") == "text"
        part = part.get("text") or part.get("refusal") or (is_text and part.get("content"))
    return part if isinstance(part, str) else ""
