"""The nightly's memory: one small Prefect variable per suite."""

import httpx
import msgspec
from prefect import get_client
from prefect.client.schemas.actions import VariableCreate, VariableUpdate
from prefect.context import SettingsContext, get_settings_context
from prefect.variables import Variable
from tenacity import retry, retry_if_exception, stop_after_delay, wait_random_exponential

from opik_gate.errors import Blocked
from opik_gate.slack.memory import Memory, open_memory


def variable_name(suite_id: str) -> str:
    return f"opik-gate-{suite_id}"


def recall(suite_id: str) -> Memory:
    name = variable_name(suite_id)
    stored = Variable.get(name)
    try:
        return Memory() if stored is None else open_memory(stored)
    except msgspec.ValidationError as error:
        raise Blocked(
            f"The nightly's memory, the Prefect variable {name}, is damaged or of a later "
            f"release ({error}).",
            "Upgrade opik-gate, or delete that variable.",
        ) from None


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.status_code in (408, 429, 502, 503)
    return isinstance(error, httpx.TransportError)


# A Prefect server on SQLite refuses this write while it records a task run, which takes it
# milliseconds. Prefect's own client would wait two seconds and more before it tried again.
@retry(
    retry=retry_if_exception(_may_pass),
    wait=wait_random_exponential(multiplier=0.05, max=5),
    stop=stop_after_delay(60),
    reraise=True,
)
def remember(suite_id: str, memory: Memory, unless: Memory | None = None) -> None:
    """One request, where `Variable.set` makes three: a fleet's writes queue on a busy server."""
    if memory == unless:
        return
    name, value = variable_name(suite_id), msgspec.to_builtins(memory)
    with _without_prefects_retries(), get_client(sync_client=True) as client:
        try:
            client.update_variable(VariableUpdate(name=name, value=value))
        except httpx.HTTPStatusError as error:
            if error.response.status_code != httpx.codes.NOT_FOUND:
                raise
            client.create_variable(VariableCreate(name=name, value=value, tags=["opik-gate"]))


def _without_prefects_retries() -> SettingsContext:
    """`temporary_settings` does the same, but takes 40 ms to validate every setting again."""
    now = get_settings_context()
    client = now.settings.client.model_copy(update={"max_retries": 0})
    settings = now.settings.model_copy(update={"client": client})
    return SettingsContext(profile=now.profile, settings=settings)
