"""What the user asked to run."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct


class RunRequest(Struct, frozen=True, kw_only=True):
    suite: str
    project: str
    app: Any
    model: str
    tags: list[str]
    config: Mapping[str, Any]
    variant: str
    must_pass: list[str]
    only: list[str]
    confirm: bool
    verify: bool
