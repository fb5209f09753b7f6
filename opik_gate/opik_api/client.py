"""One request to Opik: its configuration, limits, retries and errors."""

import gzip
import logging
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from textwrap import shorten
from threading import Event
from typing import Any
from urllib.parse import quote

import httpx
import msgspec
from tenacity import (
    Retrying,
    retry_if_exception,
    retry_if_exception_type,
    stop_after_attempt,
    stop_after_delay,
    stop_when_event_set,
    wait_exponential,
)

from opik_gate.errors import Blocked, Outage, certificate_refused, worth_retrying
from opik_gate.opik_api.links import Links
from opik_gate.opik_api.sdk import OpikConfig, httpx_client
from opik_gate.text.secrets import redact

log = logging.getLogger(__name__)

ATTEMPTS = 4
FIRST_PAUSE_SECONDS = 0.25
RATE_LIMIT_PATIENCE_SECONDS = 300
OUTAGE_PATIENCE_SECONDS = 600
MAX_REPLY_BYTES = 256_000_000
_BYTES_WORTH_COMPRESSING = 10_000
CONFIGURE = "Run `opik configure`, then rerun."
TRY_AGAIN = "Check that Opik is healthy, then run it again."


class Refused(Blocked):
    """Opik understood the request and said no."""

    def __init__(self, reason: str, next_step: str, status: int = 0) -> None:
        super().__init__(reason, next_step)
        self.status = status


class TooLarge(Blocked):
    """The reply was abandoned for its size."""


class BadRead(Outage):
    """Each reply was sound, but together they do not add up."""


class Unavailable(Outage):
    """Opik did not answer, or not as Opik does."""


def patiently[T](work: Callable[[], T], giving_up: Event | None = None) -> T:
    """For what must outlast an outage, since trials were paid for."""
    giving_up = giving_up or Event()
    return Retrying(
        retry=retry_if_exception_type(Unavailable),
        stop=stop_after_delay(OUTAGE_PATIENCE_SECONDS) | stop_when_event_set(giving_up),
        wait=wait_exponential(4 * FIRST_PAUSE_SECONDS, max=15),
        sleep=giving_up.wait,  # type: ignore[arg-type]
        before_sleep=lambda _: log.warning(
            "Opik is unavailable; keeping the trials until it is back"
        ),
        reraise=True,
    )(work)


def retrying[T](work: Callable[[], T], when: Callable[[BaseException], bool] = worth_retrying) -> T:
    return Retrying(
        retry=retry_if_exception(when),
        stop=stop_after_attempt(ATTEMPTS),
        wait=wait_exponential(FIRST_PAUSE_SECONDS),
        reraise=True,
    )(work)


def rereading[T](work: Callable[[], T]) -> T:
    return retrying(work, lambda error: isinstance(error, BadRead))


class Opik:
    def __init__(self, config: OpikConfig) -> None:
        self._key = (config.api_key or "").strip() or None
        self._base = config.url_override.strip().rstrip("/") + "/"
        self._timeout = float(os.environ.get("OPIK_GATE_TIMEOUT") or 60)
        self._http = httpx_client.get(
            config.workspace, self._key, config.check_tls_certificate, False
        )
        self.url = redact(self._base)
        self.default_project = config.project_name
        ui = os.environ.get("OPIK_GATE_UI_URL", "").strip() or self.url.removesuffix("/api/")
        self._ui = ui.rstrip("/")
        self.link_to(config.workspace)

    def link_to(self, workspace: str) -> None:
        self.links = Links(f"{self._ui}/{quote(workspace)}")

    def get[T](self, path: str, shape: type[T], **params: Any) -> T:
        return self.read("GET", path, shape, params=params)

    def find[T](
        self, path: str, shape: type[T], body: Mapping[str, Any] | None = None, **params: Any
    ) -> T | None:
        """One record, or None if there is no such thing."""
        try:
            return self.read("POST" if body else "GET", path, shape, params, body)
        except Refused as refusal:
            if refusal.status != httpx.codes.NOT_FOUND:
                raise
            return None

    def read[T](
        self,
        method: str,
        path: str,
        shape: type[T],
        params: Mapping[str, Any] | None = None,
        body: Mapping[str, Any] | None = None,
        most_bytes: int | None = None,
    ) -> T:
        def attempt() -> T:
            _, reply = self._exchange(method, path, params or {}, body, most_bytes)
            try:
                return msgspec.json.decode(reply, type=shape)
            except (ValueError, RecursionError) as error:
                raise self._not_opik(path, str(error)) from None

        return retrying(attempt)

    def write(self, method: str, path: str, body: Mapping[str, Any]) -> None:
        """Callers send only what is safe to repeat."""

        def attempt() -> None:
            status, reply = self._exchange(method, path, {}, body)
            if status == httpx.codes.OK and reply:  # a login page, not Opik's empty 201 or 204
                raise self._not_opik(path, "a page where no body was expected")

        retrying(attempt)

    def _exchange(
        self,
        method: str,
        path: str,
        params: Mapping[str, Any],
        body: Mapping[str, Any] | None,
        most_bytes: int | None = None,
    ) -> tuple[int, bytearray]:
        patience = RATE_LIMIT_PATIENCE_SECONDS
        while True:
            response, reply = self._send(method, path, params, body, most_bytes or MAX_REPLY_BYTES)
            if response.is_success:
                return response.status_code, reply
            if response.status_code != httpx.codes.TOO_MANY_REQUESTS:
                raise self._failure(path, response.status_code, reply)
            pause = 1
            with suppress(KeyError, ValueError):
                pause = max(1, int(response.headers["RateLimit-Reset"]))
            if (patience := patience - pause) < 0:
                raise Blocked(
                    f"Opik's rate limit did not lift within {RATE_LIMIT_PATIENCE_SECONDS} seconds.",
                    "Run it again when the workspace is quieter.",
                )
            log.info("Opik's rate limit is reached; waiting %d s", pause)
            time.sleep(pause)

    def _send(
        self,
        method: str,
        path: str,
        params: Mapping[str, Any],
        body: Mapping[str, Any] | None,
        most_bytes: int,
    ) -> tuple[httpx.Response, bytearray]:
        query = {
            key: msgspec.json.encode(value).decode() if isinstance(value, list) else value
            for key, value in params.items()
            if value is not None
        }
        content = None if body is None else msgspec.json.encode(body)
        headers = {"Content-Type": "application/json"}
        if content and len(content) > _BYTES_WORTH_COMPRESSING:
            content, headers["Content-Encoding"] = gzip.compress(content, 1), "gzip"
        deadline, reply = time.monotonic() + 5 * self._timeout, bytearray()
        try:
            with self._http.stream(
                method,
                self._base + (path[1:] if path.startswith("/") else f"v1/private/{path}"),
                params=query,
                content=content,
                headers=headers,
                timeout=httpx.Timeout(self._timeout, connect=min(10, self._timeout)),
            ) as response:
                for chunk in response.iter_bytes():
                    reply += chunk
                    if len(reply) > most_bytes:
                        raise TooLarge(
                            f"Opik's reply to {path} is over the limit of "
                            f"{most_bytes // 1_000_000} MB.",
                            "Log large inputs and outputs as attachments, and run the suite again.",
                        )
                    if time.monotonic() > deadline:
                        raise httpx.ReadTimeout("the reply was still trickling in")
        except (httpx.UnsupportedProtocol, httpx.InvalidURL):
            raise Blocked(f"Opik's URL, {self.url}, is not an http(s) URL.", CONFIGURE) from None
        except httpx.HTTPError as error:
            cause = redact(f"{type(error).__name__}: {error}", self._key)
            raise certificate_refused("Opik", error) or Unavailable(
                f"Opik is unreachable at {self.url} ({cause}).",
                f"Check that {self.url} is the right URL and that Opik is up.",
            ) from None
        return response, reply

    def _failure(self, path: str, status: int, reply: bytearray) -> Blocked:
        said = shorten(redact(reply[:10_000].decode(errors="replace"), self._key), 200)
        reason = f"Opik answered {status} to {path}: {said}"
        lost_a_race = status == httpx.codes.CONFLICT and path == "datasets/items"
        if status >= 500 or status == httpx.codes.REQUEST_TIMEOUT or lost_a_race:
            return Unavailable(reason, TRY_AGAIN)
        if status in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
            return Refused(reason, CONFIGURE, status)
        return Refused(reason, "Check that Opik is version 2 or later and has that record.", status)

    def _not_opik(self, path: str, detail: str) -> Outage:
        return Unavailable(
            f"The reply to {path} from {self.url} is not what Opik sends ({detail}).",
            f"Check that {self.url} is Opik's API, which ends in /api, and that no proxy answers.",
        )


def connect() -> Opik:
    """Check the key first: most reads answer a bad one with a 404 or an empty list."""
    try:
        config = OpikConfig()
        opik = Opik(config)
    except Exception as error:  # its text can quote the config file, key and all
        raise Blocked(
            f"Opik's configuration cannot be read ({type(error).__name__}).", CONFIGURE
        ) from None
    key = (config.api_key or "").strip()
    if config.is_cloud_installation and not key:
        raise Blocked("Opik is not configured: there is no API key and no URL.", CONFIGURE)
    if not (key.isascii() and key.isprintable()):
        raise Blocked("Opik's API key holds characters that no key has.", CONFIGURE)
    try:
        opik.write("POST", "auth", {})
        if key and config.workspace == "default":  # Opik Cloud's name for the key's own workspace
            opik.link_to(opik.get("auth/workspace", dict[str, str])["workspace_name"])
    except Refused as refusal:
        raise Blocked(
            f"Opik at {opik.url} refused the key, the workspace '{config.workspace}' "
            f"or the URL (status {refusal.status}).",
            CONFIGURE,
        ) from None
    return opik
