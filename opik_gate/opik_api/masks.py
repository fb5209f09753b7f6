"""Opik can mask what it sends, and takes configs and items back only whole."""

import re

import msgspec

from opik_gate.errors import Blocked

# No reply says that it was redacted, and operators choose their own masks. These are likely ones.
_MASK = re.compile(rb"\[(REDACTED|MASKED|EMAIL|PHONE|SSN|CARD|CREDIT_CARD|API_KEY|SECRET)\]")


def check_unmasked(value: object, what: str, otherwise: str) -> None:
    if mask := _MASK.search(msgspec.json.encode(value)):
        raise Blocked(
            f"{what} holds {mask[0].decode()}. If Opik masked it for this key, writing it back "
            "would destroy the original.",
            f"Use a key that may view original data, or {otherwise}.",
        )
