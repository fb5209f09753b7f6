"""Write a commented policy file, and the schema that lets editors check it."""

import json
import os
from typing import Any

import yaml

from opik_gate.errors import Blocked
from opik_gate.policy.load import FILE_NAME, find_policy, project_root
from opik_gate.policy.model import PolicyDocument

SCHEMA_NAME = "opik-release-policy.schema.json"
_RECOMMENDED = {"suite_growth": "compare", "latency_confidence": "95%"}


def schema_text() -> str:
    schema: dict[str, Any] = PolicyDocument.model_json_schema()
    for model in (schema, schema["$defs"]["Policy"]):
        for key in model["properties"].values():
            kinds = key.pop("anyOf", None) or [
                {k: key.pop(k) for k in ("type", "enum") if k in key}
            ]
            if kinds != [{}]:
                key["anyOf"] = [*(k for k in kinds if k != {"type": "null"}), {"type": "null"}]
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | schema, indent=2) + "\n"


def policy_text(trunk: str = "") -> str:
    """Every other key is a comment, so that pasting an example from the manual repeats none."""
    chosen: list[str] = []
    others: list[str] = []
    for key, field in PolicyDocument.model_fields.items():
        value = field.examples[0] if field.examples else field.default
        shown = yaml.safe_dump([value]).removeprefix("- ").strip()
        if isinstance(value, list):
            shown = yaml.safe_dump(value, default_flow_style=True).strip()
        if key in _RECOMMENDED:
            chosen.append(f"# {field.description}\n{key}: {_RECOMMENDED[key]}\n")
        elif key == "main_branch" and trunk:
            chosen.append(f"# {field.description}\n{yaml.safe_dump({key: trunk})}")
        elif not field.exclude:
            (chosen if key == "app" else others).append(
                f"# {field.description}\n# {key}: {shown}\n"
            )
    head = f"# yaml-language-server: $schema=./{SCHEMA_NAME}\n# The release policy for opik-gate.\n"
    return "\n".join([head, *chosen, "# The other keys, with their defaults:\n", *others])


def init_policy(trunk: str) -> str:
    """Says what it wrote. It never overwrites a policy, or adds one that would hide another."""
    path = find_policy() or project_root() / FILE_NAME
    is_new, schema = not os.path.lexists(path), path.with_name(SCHEMA_NAME)
    try:
        if is_new:
            with path.open("x", encoding="utf-8") as file:
                file.write(policy_text(trunk))
        schema.write_text(schema_text(), encoding="utf-8")
    except OSError as error:
        raise Blocked(
            f"{error.filename} cannot be written: {error.strerror}.",
            "Run it in a folder you can write to.",
        ) from None
    if is_new:
        return f"Wrote {path}, with its schema for editors beside it. Commit both."
    return f"{path} already exists, and was left alone. Refreshed {schema.name} beside it."
