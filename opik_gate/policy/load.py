"""Find the policy file and turn it into a policy, or into a message that names the cause."""

import os
from pathlib import Path
from textwrap import shorten

from msgspec import Struct
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from opik_gate.errors import Blocked, nearest
from opik_gate.policy.model import Bounds, PolicyDocument, Tool, Waiver
from opik_gate.policy.yaml_text import KeyPath, YamlError, read_yaml
from opik_gate.users_code import working_directory

FILE_NAME = "opik-release-policy.yaml"
MAX_BYTES = 1_000_000


class LoadedPolicy(Struct, frozen=True):
    rules: PolicyDocument
    path: Path | None = None

    def for_suite(self, name: str) -> "LoadedPolicy":
        return LoadedPolicy(self.rules.for_suite(name), self.path)


def load_policy(
    named: str | os.PathLike[str] | None = None, *, file_required: bool = False
) -> LoadedPolicy:
    path = find_policy(named)
    if path is None and file_required:
        raise Blocked(
            f"This worker found no policy file in {project_root()}, and will not assume defaults.",
            "Set OPIK_GATE_POLICY in the worker's environment to the file's full path.",
        )
    if path is None:
        return LoadedPolicy(PolicyDocument())
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise Blocked(
            f"The policy file {path} cannot be read: {error.strerror}.",
            "Correct the path, or create the file with `opik-gate init`.",
        ) from None
    return LoadedPolicy(parse_policy(text, str(path)), path)


def find_policy(named: str | os.PathLike[str] | None = None) -> Path | None:
    if named := os.fspath(named or "").strip() or os.environ.get("OPIK_GATE_POLICY", "").strip():
        return working_directory() / os.path.expanduser(named)
    start, root = working_directory(), project_root()
    nearest_first = [one for one in (start, *start.parents) if one.is_relative_to(root)]
    places = (
        (folder / FILE_NAME).with_suffix(suffix)
        for above in nearest_first
        for folder in (above, above / ".opik")
        for suffix in (".yaml", ".yml")
    )
    # A dangling link is a policy that someone meant, not a reason to use the defaults.
    return next((path for path in places if os.path.lexists(path)), None)


def project_root() -> Path:
    start = working_directory()
    return next((folder for folder in (start, *start.parents) if (folder / ".git").exists()), start)


def parse_policy(text: bytes, name: str) -> PolicyDocument:
    invalid = f"The policy file {name} is invalid:"
    if len(text) > MAX_BYTES:
        raise Blocked(
            f"{invalid} it is over the limit of 1 MB.", "Name the right file, or trim it."
        )
    try:
        data, lines = read_yaml(text)
    except YamlError as error:
        raise Blocked(f"{invalid} {error}.", "Fix that in the policy file.") from None
    if not isinstance(data, dict | None):
        raise Blocked(
            f"{invalid} it does not hold `key: value` lines.",
            "Write each setting as `key: value`, with a space after the colon.",
        )
    try:
        return PolicyDocument.model_validate(data or {})
    except ValidationError as error:
        # A misspelt key is also a missing one; the misspelling is the cause.
        first = min(error.errors(), key=lambda e: (e["type"] == "missing", _line(e["loc"], lines)))
        key = ".".join(str(part) for part in first["loc"])
        raise Blocked(
            f"{invalid} on line {_line(first['loc'], lines)}, {_problem(key, first)}.",
            f"Fix or remove `{key}` in the policy file.",
        ) from None


def _line(path: KeyPath, lines: dict[KeyPath, int]) -> int:
    return lines.get(path) or (_line(path[:-1], lines) if path else 1)


def _problem(key: str, error: ErrorDetails) -> str:
    if error["type"] == "missing":
        return f"{key} is missing"
    if error["type"] == "extra_forbidden":
        inside: dict[object, type[BaseModel]] = {"waivers": Waiver, "scores": Bounds, "tools": Tool}
        model = next((inside[part] for part in error["loc"][:-1] if part in inside), PolicyDocument)
        name = str(error["loc"][-1])
        names = (known for known in model.model_fields if known != name)
        likely = "expires" if model is Waiver and name == "until" else nearest(name[:100], names)[0]
        return f"{key} is not a policy key; the nearest is {likely}"
    message = error["msg"].removeprefix("Value error, ")
    if error["type"] in ("model_type", "dict_type"):
        message = "expected `key: value` lines under it"
    value = shorten(str(error["input"])[:200], 60, placeholder="…")
    return f"{key} cannot be '{value}': {message[0].lower()}{message[1:]}"
