"""What each tool does in a trial. No default is right: a refund must not run, a retriever must."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from opik_gate.errors import Blocked
from opik_gate.judging.answer import tool_key
from opik_gate.judging.rules import Calls

ANY_OTHER = "*"


class Rule(Struct, frozen=True):
    name: str
    mode: Literal["live", "recorded", "never"]
    returns: Any = None
    function: str | None = None
    checked_arguments: list[str] = []  # those that assertions give it


class Rules(Struct, frozen=True):
    by_key: dict[str, Rule] = {}
    others_run: bool = False

    def covers(self, name: str) -> bool:
        return self.others_run or tool_key(name) in self.by_key


def rules_for(policy: Mapping[str, Any], known: Iterable[str], checks: Sequence[Calls]) -> Rules:
    """The tools that `checks` name are watched even when they run."""
    entries = {
        tool_key(name): Rule(name, tool.mode, tool.returns, tool.function)
        for name, tool in policy.items()
        if name != ANY_OTHER
    }
    other, known = policy.get(ANY_OTHER), sorted({*known, *(check.tool for check in checks)})
    rules = Rules(entries, others_run=bool(other) and policy[ANY_OTHER].mode == "live")
    if other:
        rest = [check.tool for check in checks] if rules.others_run else known
        for name in rest:
            entries.setdefault(tool_key(name), Rule(name, other.mode, other.returns))
    for check in checks:
        if rule := entries.get(tool_key(check.tool)):
            given = [*rule.checked_arguments, *check.arguments]
            entries[tool_key(check.tool)] = replace(rule, checked_arguments=given)
    if missing := [name for name in known if not rules.covers(name)]:
        names = ", ".join(missing[:20])
        reason = f"The policy does not say whether a test may run these tools: {names}."
        raise Blocked(reason, how_to_name(missing, bool(policy)))
    return rules


def how_to_name(names: Iterable[str], has_others: bool) -> str:
    keys = (name if re.fullmatch(r"\w[\w.-]*", name) else json.dumps(name) for name in names)
    lines = [f"  {key}: {{returns: {{ok: true}}}}" for key in keys]
    return "\n".join(
        [
            f"Add these lines to the policy{', under `tools`' if has_others else ''}, so that none "
            "runs: each then answers as in the trace, or else with this value. For one that only "
            "reads, `recorded` really runs the calls that the trace lacks, and `live` runs all:",
            *([] if has_others else ["tools:"]),
            *lines,
        ]
    )
