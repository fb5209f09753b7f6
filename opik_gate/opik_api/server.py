"""Which Opik this is."""

import re
from typing import Any

from opik_gate.opik_api.client import Opik

FIRST_WITH_WRITE_LOCK = (2, 2, 8)


def server_version(opik: Opik) -> tuple[int, ...]:
    """Empty if it does not say: by default it calls itself `latest`."""
    reply = opik.find("/is-alive/ver", dict[str, Any]) or {}
    return tuple(map(int, re.findall(r"\d+", str(reply.get("version", "")))[:3]))
