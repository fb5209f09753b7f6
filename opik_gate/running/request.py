"""What the user asked to run."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from opik_gate.errors import Blocked


class RunRequest(Struct, frozen=True, kw_only=True):
    suite: str
    project: str = ""
    app: Any = None
    model: str = ""
    tags: list[str] = []
    config: Mapping[str, Any] = {}
    variant: str = ""
    must_pass: list[str] = []
    only: list[str] = []
    confirm: bool = True
    verify: bool = True
    flow_run: str = ""  # its id. Nobody is there to press Ctrl-C, so run_timeout_minutes applies
    for_main: bool = False  # block unless the run will speak for main
    deployed: bool = False  # the checkout is a deployment's, and no one's work in progress


def config_of(pairs: Sequence[str]) -> dict[str, str]:
    parts = [pair.partition("=") for pair in pairs]
    if not all(key.strip() and equals for key, equals, _ in parts):
        raise Blocked("The config is miswritten.", "Write each as KEY=VALUE.")
    return {key.strip(): value for key, _, value in parts}
