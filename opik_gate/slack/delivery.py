"""Posting one message, by webhook or by bot token. Only Slack's own confirmation counts."""

import os
import re
import time
from contextlib import suppress
from typing import Any

from slack_sdk import WebClient, WebhookClient
from slack_sdk.errors import SlackApiError

from opik_gate.errors import Blocked, Outage
from opik_gate.nightly.result import Night, NightResult
from opik_gate.slack.blocks import Message

SECRETS = ("SLACK_WEBHOOK_URL", "SLACK_BOT_TOKEN")
MOST_WEBHOOK_DETAILS = 10
_QUIET = {"mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
_BLOCKS_REFUSED = ("invalid_blocks", "invalid_blocks_format", "msg_blocks_too_long")
_PASSING = (
    "internal_error",
    "fatal_error",
    "service_unavailable",
    "ratelimited",
    "request_timeout",
)
_LONGEST_PAUSE = 60
_TRY_AGAIN = "Check Slack's status; the next nightly announces what was missed."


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

    def wants_details(self, night: Night) -> list[NightResult]:
        if self.threads:
            return [result for result in night.results if result.change in ("new", "recovered")]
        news = [r for r in night.results if r.change == "new" and r.status != "ship"]
        return sorted(news, key=lambda result: result.status != "hold")[:MOST_WEBHOOK_DETAILS]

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
        try:
            status, headers, error, ts = self._exchange(payload | _QUIET, thread)
        except Exception as failure:  # its text can hold the webhook's URL
            raise Outage(f"Slack is unreachable ({type(failure).__name__}).", _TRY_AGAIN) from None
        if status == 200 and error is None:
            return ts
        # Slack's errors are single words. Anything else is some other server's page.
        word = error if error and re.fullmatch(r"[a-z_]{1,50}", error) else "not a reply from Slack"
        reason = f"Slack did not take the message: {word} (status {status})."
        if status == 429:
            with suppress(KeyError, ValueError):
                pause = int({key.lower(): value for key, value in headers.items()}["retry-after"])
                time.sleep(min(pause, _LONGEST_PAUSE))
        if status == 429 or status >= 500 or word in _PASSING:
            raise Outage(reason, _TRY_AGAIN)
        setting = (
            "SLACK_BOT_TOKEN and SLACK_CHANNEL, and invite the bot" if self.threads else SECRETS[0]
        )
        raise (_BlocksRefused if word in _BLOCKS_REFUSED else Blocked)(reason, f"Check {setting}.")

    def _exchange(
        self, payload: dict[str, Any], thread: str | None
    ) -> tuple[int, dict[str, Any], str | None, str | None]:
        if not self.threads:
            hook = WebhookClient(self._webhook, retry_handlers=[]).send_dict(payload)
            return (
                hook.status_code,
                hook.headers,
                None if hook.body == "ok" else hook.body or "",
                None,
            )
        api = (self._api or WebClient.BASE_URL).rstrip("/") + "/"
        client = WebClient(self._token, base_url=api, retry_handlers=[])
        try:
            reply = client.chat_postMessage(channel=self._channel, thread_ts=thread, **payload)
        except SlackApiError as refusal:
            reply = refusal.response
        error = None if reply.get("ok") else str(reply.get("error"))
        return reply.status_code, reply.headers, error, reply.get("ts")
