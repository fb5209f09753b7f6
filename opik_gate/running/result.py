"""What run returns: verify's result, and the run that was made."""

from typing import Literal

from msgspec import Struct

from opik_gate.verifying.result import Result, Status


class RunMade(Struct):
    experiment_id: str
    name: str
    url: str
    items: int
    trials: int
    repeats: int  # the trials that were added to confirm an outcome


class RunResult(Result, kw_only=True):
    status: Status | Literal["done"]  # type: ignore[assignment]
    run: RunMade | None = None
