"""What each tool does in a trial. No default is right: a refund must not run, a retriever must."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from msgspec import Struct

from opik_gate.errors import Blocked
from opik_gate.judging.answer import tool_key

ANY_OTHER = "*"
# How Pydantic AI ends a turn and Google ADK hands it over. A model asks for them as for a tool.
_BUILT_IN = re.compile(r"final_result(_\w+)?|transfer_to_agent")


class Rule(Struct, frozen=True):
    name: str
    mode: Literal["live", "recorded", "never"]
    returns: Any = None
    function: str | None = None


class Rules(Struct, frozen=True):
    by_key: dict[str, Rule] = {}
    others_run: bool = False

    def covers(self, name: str) -> bool:
        key = tool_key(name)
        return self.others_run or key in self.by_key or bool(_BUILT_IN.fullmatch(key))


def rules_for(policy: Mapping[str, Any], known: Iterable[str], checked: Iterable[str]) -> Rules:
    """`checked` are the tools that assertions name, which are watched even when they run."""
    entries = {
        tool_key(name): Rule(name, tool.mode, tool.returns, tool.function)
        for name, tool in policy.items()
        if name != ANY_OTHER
    }
    other, known = policy.get(ANY_OTHER), sorted(known)
    rules = Rules(entries, others_run=bool(other) and policy[ANY_OTHER].mode == "live")
    if other:
        rest = checked if rules.others_run else (name for name in known if not rules.covers(name))
        for name in list(rest):
            entries.setdefault(tool_key(name), Rule(name, other.mode, other.returns))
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
            "runs. For one that only reads, write `recorded` to answer as in the captured trace, "
            "or `live`:",
            *([] if has_others else ["tools:"]),
            *lines,
        ]
    )
