"""Asking the Prefect server, and giving up soon when it has gone."""

import time
from collections.abc import Callable
from tempfile import TemporaryFile

import httpx
from prefect import get_client
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext, SettingsContext, get_settings_context
from prefect.settings import get_current_settings
from tenacity import RetryCallState, Retrying, retry_if_exception, wait_random_exponential

from opik_gate.errors import Blocked
from opik_gate.text.secrets import redact

SECONDS_WHILE_GONE, _SECONDS_WHILE_BUSY = 10, 60
_given_up_until: dict[str, float] = {}  # by server


def check_prefect() -> str:
    """Which server will be used. It raises if that one cannot be."""
    settings = get_current_settings()
    if url := settings.api.url:
        with _without_prefects_retries():
            try:  # not the health route, which needs no login
                get_client(sync_client=True).read_flows(limit=1)
            except (httpx.HTTPError, ValueError) as error:
                raise unreachable(error) from None
        return redact(url)
    try:
        settings.home.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=settings.home).close()
    except OSError as error:
        raise Blocked(
            f"A local Prefect server cannot keep its data in {settings.home}: {error.strerror}.",
            "Set PREFECT_HOME to a folder that you can write to, or PREFECT_API_URL to a server.",
        ) from None
    return f"No PREFECT_API_URL is set, so a local server keeps its data in {settings.home}."


def ask_prefect[T](request: Callable[[], T]) -> T:
    """With short pauses, and with none for a server that has just been given up on.

    A server on SQLite refuses a write for the milliseconds in which it records a task run.
    Prefect's own client would then wait two seconds, and a whole minute for a dead server.
    """
    url, given_up = str(get_current_settings().api.url), given_up_on()

    def long_enough(state: RetryCallState) -> bool:
        gone = state.outcome and isinstance(state.outcome.exception(), httpx.TransportError)
        patience = SECONDS_WHILE_GONE if gone else _SECONDS_WHILE_BUSY
        return given_up or (state.seconds_since_start or 0) > patience

    retrying = Retrying(
        retry=retry_if_exception(_is_transient),
        wait=wait_random_exponential(multiplier=0.05, max=2),
        stop=long_enough,
        reraise=True,
    )
    try:
        with _without_prefects_retries():
            return retrying(request)
    except httpx.HTTPError as error:
        if _is_transient(error):
            _given_up_until[url] = time.monotonic() + _SECONDS_WHILE_BUSY
        raise unreachable(error) from None


def this_flow_run() -> FlowRun | None:
    context = FlowRunContext.get()
    return context.flow_run if context else None


def is_deployed() -> bool:
    return bool((run := this_flow_run()) and run.deployment_id)


def on_a_pool() -> bool:
    return bool((run := this_flow_run()) and run.work_pool_name)


def given_up_on() -> bool:
    return time.monotonic() < _given_up_until.get(str(get_current_settings().api.url), 0)


def unreachable(error: BaseException) -> Blocked:
    url = redact(get_current_settings().api.url or "its local server")
    if isinstance(error, httpx.HTTPStatusError) and error.response.status_code in (401, 403):
        return Blocked(
            f"Prefect at {url} refused the request (status {error.response.status_code}).",
            "Check PREFECT_API_KEY or PREFECT_API_AUTH_STRING, and that role's permissions.",
        )
    return Blocked(
        f"Prefect is unreachable at {url} ({type(error).__name__}).",
        "Start that server, or unset PREFECT_API_URL to use a local one.",
    )


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.status_code in (408, 429, 502, 503)
    return isinstance(error, httpx.TransportError)


def _without_prefects_retries() -> SettingsContext:
    """`temporary_settings` does the same, but takes 40 ms to validate every setting again."""
    now = get_settings_context()
    client = now.settings.client.model_copy(update={"max_retries": 0})
    settings = now.settings.model_copy(update={"client": client})
    return SettingsContext(profile=now.profile, settings=settings)
