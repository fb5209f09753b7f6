"""Whether the configured Prefect server answers."""

from prefect import get_client
from prefect.settings import get_current_settings

from opik_gate.errors import Blocked
from opik_gate.secrets import redact


def check_prefect() -> None:
    url = get_current_settings().api.url
    if url and (error := get_client(sync_client=True).api_healthcheck()):
        raise Blocked(
            f"Prefect is unreachable at {redact(url)} ({type(error).__name__}).",
            "Start that server, or unset PREFECT_API_URL to use a local one.",
        )
