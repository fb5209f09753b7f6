"""Write a commented policy file, and the schema that lets editors check it."""

import json
from pathlib import Path
from typing import Any

import yaml

from opik_gate.errors import Blocked
from opik_gate.policy.load import FILE_NAME, find_policy, project_root
from opik_gate.policy.model import PolicyDocument

SCHEMA_NAME = "opik-release-policy.schema.json"


def schema_text() -> str:
    schema: dict[str, Any] = PolicyDocument.model_json_schema()
    for model in (schema, schema["$defs"]["Policy"]):
        for key in model["properties"].values():
            kinds = key.pop("anyOf", None) or [
                {k: key.pop(k) for k in ("type", "enum") if k in key}
            ]
            key["anyOf"] = [*(k for k in kinds if k != {"type": "null"}), {"type": "null"}]
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | schema, indent=2) + "\n"


def policy_text() -> str:
    parts = [
        f"# yaml-language-server: $schema=./{SCHEMA_NAME}\n"
        "# The release policy for opik-gate. Every key is optional; these are the defaults.\n"
    ]
    for key, field in PolicyDocument.model_fields.items():
        value = yaml.safe_dump([field.default], default_flow_style=True).strip()[1:-1]
        parts.append(f"# {field.description}\n{key}: {value}\n")
    return "\n".join(parts)


def init_policy() -> Path:
    """Never overwrites, and never adds a file that would hide the one in use."""
    path = find_policy() or project_root() / FILE_NAME
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(policy_text())
        if not (schema := path.with_name(SCHEMA_NAME)).exists():
            schema.write_text(schema_text(), encoding="utf-8")
    except FileExistsError:
        raise Blocked(f"{path} already exists, and was left alone.", "Edit that file.") from None
    except OSError as error:
        raise Blocked(
            f"{path} cannot be written: {error.strerror}.", "Run it in a folder you can write to."
        ) from None
    return path
