"""Posting one message, by webhook or by bot token. Only Slack's own confirmation counts."""

import os
import re
import time
from contextlib import suppress
from typing import Any

from slack_sdk import WebClient, WebhookClient
from slack_sdk.errors import SlackApiError

from opik_gate.errors import Blocked, Outage, certificate_refused
from opik_gate.nightly.result import Night, NightResult
from opik_gate.slack.blocks import Message

SECRETS = ("SLACK_WEBHOOK_URL", "SLACK_BOT_TOKEN")
MOST_WEBHOOK_DETAILS = 10
MOST_THREAD_DETAILS = 20
SECONDS_BETWEEN_POSTS = 1.0  # Slack's limit for a channel
_QUIET = {"mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
_BLOCKS_REFUSED = ("invalid_blocks", "invalid_blocks_format", "msg_blocks_too_long")
_PASSING = (
    "internal_error",
    "fatal_error",
    "service_unavailable",
    "ratelimited",
    "rate_limited",
    "request_timeout",
)
# A webhook that exists answers an empty message with one of these, and posts nothing.
_NOTHING_TO_POST = ("no_text", "invalid_payload", "missing_text_or_fallback_or_attachments")
_LONGEST_PAUSE = 60
_TRY_AGAIN = "Check Slack's status; the next nightly announces what was missed."
_Reply = tuple[int, dict[str, Any], str | None, str | None]  # status, headers, error, ts


class Busy(Outage):
    """Slack is at that address, and cannot answer now."""


class _BlocksRefused(Blocked):
    pass


class Slack:
    def __init__(self) -> None:
        self._webhook, self._token, self._channel, self._api = (
            os.environ.get(name, "").strip()
            for name in (*SECRETS, "SLACK_CHANNEL", "SLACK_API_URL")
        )
        self.configured = bool(self._webhook or self._token or self._channel)
        self.threads = bool(self._token and self._channel)
        self._next_post = 0.0

    def wants_details(self, night: Night) -> list[NightResult]:
        """Holds first. A thread also gets good news, but not every suite's on the first night."""
        news = [r for r in night.results if r.change == "new" and r.status != "ship"]
        news.sort(key=lambda result: result.status != "hold")
        if not self.threads:
            return news[:MOST_WEBHOOK_DETAILS]
        good = (r for r in night.results if r.status == "ship" or r.change == "recovered")
        news += [r for r in good if r.change in ("new", "recovered") and not r.first_night]
        return news[:MOST_THREAD_DETAILS]

    def check(self) -> None:
        """Ask Slack whether it knows the webhook or the token, without posting."""
        self._check_settings()
        status, _, error, _ = self._exchange(None, None)
        if not (status == 200 and error is None) and error not in _NOTHING_TO_POST:
            raise self._refusal(status, error)

    def post(self, message: Message, thread: str | None = None) -> str | None:
        """Returns the message's `ts`, if any. The caller retries, so the SDK must not."""
        self._check_settings()
        try:
            return self._send(message.payload(), thread)
        except _BlocksRefused:
            return self._send(message.payload_without_blocks(), thread)

    def _check_settings(self) -> None:
        if self.threads:
            name, well_formed = "SLACK_BOT_TOKEN", re.fullmatch(r"[\w.-]+", self._token, re.ASCII)
        elif self._webhook:
            name, well_formed = (
                "SLACK_WEBHOOK_URL",
                re.fullmatch(r"https?://[!#-&(-~]+", self._webhook),
            )
        else:
            raise Blocked(
                "Slack is not fully set up.",
                "Set SLACK_WEBHOOK_URL, or both SLACK_BOT_TOKEN and SLACK_CHANNEL.",
            )
        if not well_formed:
            raise Blocked(f"{name} is malformed.", f"Copy {name} again, with no quotes or spaces.")

    def _send(self, payload: dict[str, Any], thread: str | None) -> str | None:
        time.sleep(max(0, self._next_post - time.monotonic()))
        status, headers, error, ts = self._exchange(payload | _QUIET, thread)
        pause = SECONDS_BETWEEN_POSTS
        with suppress(KeyError, ValueError):
            pause = int({key.lower(): value for key, value in headers.items()}["retry-after"])
        self._next_post = time.monotonic() + min(pause, _LONGEST_PAUSE)
        if status != 200 or error is not None:
            raise self._refusal(status, error)
        return ts

    def _refusal(self, status: int, error: str | None) -> Blocked:
        # Slack's errors are single words. Anything else is some other server's page.
        word = error if error and re.fullmatch(r"[a-z_]{1,50}", error) else "not a reply from Slack"
        reason = f"Slack did not take the message: {word} (status {status})."
        if status == 429 or status >= 500 or word in _PASSING:
            return Busy(reason, _TRY_AGAIN)
        setting = (
            "SLACK_BOT_TOKEN and SLACK_CHANNEL, and invite the bot" if self.threads else SECRETS[0]
        )
        return (_BlocksRefused if word in _BLOCKS_REFUSED else Blocked)(reason, f"Check {setting}.")

    def _exchange(self, payload: dict[str, Any] | None, thread: str | None) -> _Reply:
        try:
            return self._as_bot(payload, thread) if self.threads else self._by_webhook(payload)
        except Exception as failure:  # its text can hold the webhook's URL
            unreachable = Outage(f"Slack is unreachable ({type(failure).__name__}).", _TRY_AGAIN)
            raise certificate_refused("Slack", failure) or unreachable from None

    def _by_webhook(self, payload: dict[str, Any] | None) -> _Reply:
        hook = WebhookClient(self._webhook, retry_handlers=[]).send_dict(payload or {"text": ""})
        return hook.status_code, hook.headers, None if hook.body == "ok" else hook.body or "", None

    def _as_bot(self, payload: dict[str, Any] | None, thread: str | None) -> _Reply:
        api = (self._api or WebClient.BASE_URL).rstrip("/") + "/"
        client = WebClient(self._token, base_url=api, retry_handlers=[])
        try:
            if payload is None:
                reply = client.auth_test()
            else:
                reply = client.chat_postMessage(channel=self._channel, thread_ts=thread, **payload)
        except SlackApiError as refusal:
            reply = refusal.response
        error = None if reply.get("ok") else str(reply.get("error"))
        return reply.status_code, reply.headers, error, reply.get("ts")
