"""The nightly's memory: one small Prefect variable per suite."""

from functools import partial
from itertools import count
from typing import Any

import httpx
import msgspec
from opik_gate.tasks.connection import ask_prefect
from prefect import get_client
from prefect.client.schemas.actions import VariableCreate, VariableUpdate
from prefect.variables import Variable

from opik_gate.errors import Blocked
from opik_gate.slack.memory import Memory, open_memory

_PREFIX, _PAGE = "opik-gate-", 200


def variable_name(suite_id: str) -> str:
    return _PREFIX + suite_id


def recall(suite_id: str) -> Memory:
    name = variable_name(suite_id)
    stored = ask_prefect(lambda: Variable.get(name))
    try:
        return Memory() if stored is None else open_memory(stored)
    except msgspec.ValidationError as error:
        raise Blocked(
            f"The nightly's memory, the Prefect variable {name}, is damaged or of a later "
            f"release ({error}).",
            "Upgrade opik-gate, or delete that variable.",
        ) from None


def covered_by(nightly: str) -> dict[str, str]:
    """The names of the suites that this nightly has covered, by their ids."""
    ours, names = {"variables": {"name": {"like_": _PREFIX}}, "limit": _PAGE}, {}
    with get_client(sync_client=True) as client:
        for offset in count(0, _PAGE):
            ask = partial(
                client.request, "POST", "/variables/filter", json=ours | {"offset": offset}
            )
            page = ask_prefect(ask).json()
            for one in page:
                if isinstance(memory := one["value"], dict) and nightly in memory.get(
                    "covered_by", ()
                ):
                    names[one["name"].removeprefix(_PREFIX)] = memory["name"]
            if len(page) < _PAGE:
                break
    return names


def remember(suite_id: str, memory: Memory, unless: Memory | None = None) -> None:
    if memory != unless:
        ask_prefect(lambda: _set(variable_name(suite_id), msgspec.to_builtins(memory)))


def _set(name: str, value: Any) -> None:
    """One request, where `Variable.set` makes three: a fleet's writes queue on a busy server."""
    with get_client(sync_client=True) as client:
        try:
            client.update_variable(VariableUpdate(name=name, value=value))
        except httpx.HTTPStatusError as error:
            if error.response.status_code != httpx.codes.NOT_FOUND:
                raise
            client.create_variable(VariableCreate(name=name, value=value, tags=["opik-gate"]))
