"""Add waivers to the policy file, and keep its comments, its layout and its encoding."""

import json
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from opik_gate.errors import Blocked
from opik_gate.policy.load import parse_policy
from opik_gate.policy.model import PolicyDocument, Waiver
from opik_gate.policy.yaml_text import decoded


def add_waivers(path: Path, by_suite: Sequence[tuple[str, Waiver]]) -> None:
    """Each takes the place of an earlier waiver of its item. All are written, or none."""
    path = path.resolve()
    before = path.read_bytes() if path.exists() else b""
    text, policy = decoded(before), parse_policy(before, str(path))
    edited = re.sub(r"\r\n?", "\n", text).rstrip("\n") + "\n" if text else ""
    for suite, waiver in by_suite:
        edited = _with_waiver(edited, waiver, policy.entry_that_sets("waivers", suite))
    edited = edited.replace("\n", "\r\n" if "\r\n" in text else "\n")
    after = edited.encode(json.detect_encoding(before))
    if not _only_adds(policy, after, by_suite):
        raise Blocked(
            "The policy file is laid out in a way that cannot be edited safely.",
            "Add the waiver by hand, under `waivers`.",
        )
    draft = path.with_name(f".{path.name}.new")
    try:
        draft.write_bytes(after)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    except OSError as error:
        raise Blocked(
            f"{path} cannot be written: {error.strerror}.", "Run it where you may change that file."
        ) from None


def _with_waiver(text: str, waiver: Waiver, entry: str | None) -> str:
    """Edited as text, since YAML writers drop some comments and indent the rest anew."""
    fields = {key: json.dumps(str(value), ensure_ascii=False) for key, value in waiver}
    inline = "{" + ", ".join(f"{key}: {value}" for key, value in fields.items()) + "}"

    def block(indent: int) -> str:
        lines = f"\n{' ' * indent}  ".join(f"{key}: {value}" for key, value in fields.items())
        return f"{' ' * indent}- {lines}\n"

    def spliced(start: int, end: int, new: str) -> str:
        return text[:start] + new + text[end:]

    documents = yaml.compose_all(text, yaml.CBaseLoader)
    holder = next((node for node in documents if isinstance(node, yaml.MappingNode)), None)
    if holder is None:
        return f"{text}waivers:\n{block(2)}"
    if entry is not None:
        holder = _pairs(_pairs(holder)["suites"][1])[entry][1]
    if "waivers" not in _pairs(holder):
        start, end, indent = (
            holder.start_mark.index,
            holder.end_mark.index,
            holder.start_mark.column,
        )
        if holder.flow_style:
            return spliced(start + 1, start + 1, f"waivers: [{inline}], ")
        return spliced(end, end, f"{' ' * indent}waivers:\n{block(indent + 2)}")

    key, listed = _pairs(holder)["waivers"]
    entries = listed.value if isinstance(listed, yaml.SequenceNode) else []
    for old in map(_pairs, entries):
        if old["item"][1].value.strip().lower() == waiver.item:
            for name, (_, node) in reversed(old.items()):
                line_end = "\n" if node.end_mark.column == 0 else ""  # of a value in block style
                text = spliced(node.start_mark.index, node.end_mark.index, fields[name] + line_end)
            return text
    start, end = listed.start_mark.index, listed.end_mark.index
    if entries and listed.flow_style:
        return spliced(start + 1, start + 1, f"{inline}, ")
    if holder.flow_style:
        return spliced(start, end, f" [{inline}]")
    next_line = text.index("\n", key.end_mark.index) + 1
    if entries:
        return spliced(next_line, next_line, block(listed.start_mark.column))
    text = spliced(next_line, next_line, block(key.start_mark.column + 2))
    return spliced(start, end, "")


def _pairs(mapping: Any) -> dict[str, Any]:
    return {key.value.strip(): (key, value) for key, value in mapping.value}


def _only_adds(old: PolicyDocument, text: bytes, by_suite: Sequence[tuple[str, Waiver]]) -> bool:
    try:
        new = parse_policy(text, "")
    except Blocked:
        return False
    rest: Any = {"waivers": True, "suites": {"__all__": {"waivers"}}}
    renewed = {waiver.item for _, waiver in by_suite}
    for suite, waiver in by_suite:
        kept = [one for one in old.for_suite(suite).waivers if one.item not in renewed]
        if not set(new.for_suite(suite).waivers).issuperset([*kept, waiver]):
            return False
    return old.model_dump(exclude=rest) == new.model_dump(exclude=rest)
