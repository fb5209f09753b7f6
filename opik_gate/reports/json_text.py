"""Any result as one JSON object."""

import json
from typing import Any

import msgspec


def as_data(result: msgspec.Struct) -> dict[str, Any]:
    data: dict[str, Any] = msgspec.to_builtins(result)
    for verdict in (data, *data.get("results", ())):
        for name in verdict.keys() & {
            "passing",
            "checkpoint",
            "hold_of_main",
            "without_quote",
            "linked_step",
        }:
            del verdict[name]
        for row in verdict.get("criteria", ()):
            del row["required"], row["found"]
        for item in verdict.get("review_items", ()):
            del item["input"], item["url"], item["without_quote"]
    return data


def json_text(result: msgspec.Struct) -> str:
    # The standard encoder escapes everything outside ASCII, so no text can drive a terminal.
    return msgspec.json.format(json.dumps(as_data(result))) + "\n"
