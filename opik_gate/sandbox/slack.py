"""A Slack that keeps what it is sent, and refuses what Slack refuses."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from opik_gate.sandbox.web import Json, Reply, Request, json_reply

WEBHOOK_PATH = "/slack/services/T0SANDBOX/B0SANDBOX/webhook-secret-of-the-sandbox"
BOT_TOKEN = "xoxb-token-of-the-sandbox"
CHANNEL = "C0SANDBOX"

_TEXT_LIMITS = {"section": 3000, "header": 150, "markdown": 12_000}
_COUNT_LIMITS = {
    ("section", "fields"): 10,
    ("context", "elements"): 10,
    ("actions", "elements"): 25,
    ("table", "rows"): 100,
}
_BLOCK_TYPES = {*_TEXT_LIMITS, "context", "actions", "table", "divider", "rich_text"}
_MESSAGE_CHARACTERS = 11_000  # the lowest size at which people report a refusal


@dataclass
class SlackSink:
    messages: list[Json] = field(default_factory=list)

    def webhook(self, request: Request) -> Reply:
        if request.path != WEBHOOK_PATH:
            return Reply(404, b"no_service", "text/plain")
        if error := refusal(request.body):
            return Reply(400, error.encode(), "text/plain")
        self.messages.append(request.body)
        return Reply(200, b"ok", "text/plain")

    def test_token(self, request: Request) -> Reply:
        known = request.headers.get("authorization") == f"Bearer {BOT_TOKEN}"
        return json_reply({"ok": True} if known else {"ok": False, "error": "invalid_auth"})

    def post_message(self, request: Request) -> Reply:
        if request.headers.get("authorization") != f"Bearer {BOT_TOKEN}":
            error: str | None = "invalid_auth"
        else:
            known = request.body.get("channel") == CHANNEL
            error = refusal(request.body) if known else "channel_not_found"
        if error:
            return json_reply({"ok": False, "error": error})
        ts = f"1800000000.{len(self.messages):06}"
        self.messages.append(request.body | {"ts": ts})
        return json_reply({"ok": True, "channel": CHANNEL, "ts": ts})


def refusal(message: Json) -> str | None:
    blocks = message.get("blocks") or []
    if not (blocks or message.get("text")):
        return "no_text"
    if len(message.get("text", "")) > 4000:
        return "msg_too_long"
    if len(blocks) > 50 or not all(map(_valid, blocks)):
        return "invalid_blocks"
    too_long = len(json.dumps(blocks, ensure_ascii=False)) > _MESSAGE_CHARACTERS
    return "msg_blocks_too_long" if too_long else None


def _valid(block: Json) -> bool:
    kind = block.get("type", "")
    texts = [node["text"] for node in nodes(block) if isinstance(node.get("text"), str)]
    urls = [node["url"] for node in nodes(block) if "url" in node]
    return (
        kind in _BLOCK_TYPES
        and all(0 < len(text) <= _TEXT_LIMITS.get(kind, 3000) for text in texts)
        and all(re.fullmatch(r"https?://\S{1,2990}", url) for url in urls)
        and all(node.get("elements") != [] for node in nodes(block))
        and all(len(field["text"]) <= 2000 for field in block.get("fields", ()))
        and all(
            len(block.get(key, ())) <= most
            for (of, key), most in _COUNT_LIMITS.items()
            if of == kind
        )
    )


def nodes(value: Any) -> Iterator[Json]:
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from nodes(part)


def as_read(message: Json) -> str:
    """The message as a person sees it."""
    blocks = [
        "".join(node["text"] for node in nodes(block) if isinstance(node.get("text"), str))
        for block in message.get("blocks", ())
    ]
    return "\n".join(blocks) or str(message["text"])
