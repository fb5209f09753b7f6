"""What differs between the two runs, which is where the cause of a hold usually lies."""

import re
from collections.abc import Iterator, Set
from typing import Any

from msgspec.structs import replace

from opik_gate.decision.figures import MeasuredRun
from opik_gate.decision.runs import Run, names_a_commit
from opik_gate.reports.outline import one_line
from opik_gate.text.chat import as_text
from opik_gate.text.secrets import HIDDEN, redact
from opik_gate.verifying.result import Difference

_MOST_DIFFERENCES = 50
_LONGEST_VALUE = 200
_SECRET_WORD = re.compile(
    r"\b((api)?keys?|token|secrets?|passw(or)?d|pwd|auth\w*|credentials?|cookies?|dsn|webhook"
    r"|headers|passphrase|pass$|jwt|signature|conn(ection)?)\b",
    re.IGNORECASE,
)


def differences(baseline: MeasuredRun, candidate: MeasuredRun) -> list[Difference]:
    """Models called, then prompt versions, then config keys."""
    same_items = replace(candidate, figures=candidate.figures.shared_with(baseline.figures))
    old, new = _settings(baseline), _settings(same_items)
    names = sorted(old.keys() | new.keys(), key=lambda name: (name[0] == "config", name))
    if not (("models", "called") in old and ("models", "called") in new):
        names = [name for name in names if name[0] != "models"]  # one run logged no calls
    return [
        Difference(
            kind, name, _shown(name, old.get((kind, name))), _shown(name, new.get((kind, name)))
        )
        for kind, name in [n for n in names if old.get(n) != new.get(n)][:_MOST_DIFFERENCES]
    ]


def policy_differences(baseline: Run, now: dict[str, Any]) -> list[Difference]:
    """A change can loosen its own gate. Only keys that both releases have are compared."""
    then = baseline.verdict and baseline.verdict.policy
    if not isinstance(then, dict):
        return []
    old, new = (_entries(one, then.keys() & now.keys() - {"suites"}) for one in (then, now))

    def shown(value: Any, word: str) -> str | None:
        """A waiver's reason or a tool's answer is too long for a line."""
        return word if isinstance(value, dict) else _shown("", value)

    return [
        Difference("policy", name, shown(old.get(name), "set"), shown(new.get(name), "new"))
        for name in sorted(old.keys() | new.keys())
        if old.get(name) != new.get(name)
    ][:_MOST_DIFFERENCES]


def difference_in_words(one: Difference) -> str:
    name = one.name if one.kind == "config" else f"{one.kind} {one.name}"
    values = f": {one.baseline or '(none)'} → {one.candidate or '(none)'}"
    return one_line(name, 60) + (values if one.baseline or one.candidate else "")


def without_config_values(one: Difference) -> Difference:
    """For Slack, which many read: no pattern finds every secret that a config can hold."""
    harmless = one.kind != "config" or names_a_commit(one.name) or one.name.endswith("model")
    return one if harmless else replace(one, baseline=None, candidate=None)


def _entries(policy: dict[str, Any], keys: Set[str]) -> dict[str, Any]:
    """With a name for each waiver, tool and the like, so that a swap shows."""
    entries: dict[str, Any] = {}
    for key in keys:
        value = policy[key]
        if key == "waivers":
            value = {waiver["item"]: waiver for waiver in value or ()}
        if isinstance(value, dict):
            entries |= {f"{key}.{name}": part for name, part in value.items()}
        else:
            entries[key] = value
    return entries


def _settings(side: MeasuredRun) -> dict[tuple[str, str], Any]:
    run = side.reading.run
    settings: dict[tuple[str, str], Any] = {("prompt", n): v for n, v in run.prompts.items()}
    calls = (trial.calls for trial in side.figures.trials)
    if models := {model for trace in calls for model in trace.priced + trace.unpriced}:
        settings["models", "called"] = ", ".join(sorted(models))
    # The SDK copies each linked prompt's text into the config; its version says the same.
    config = {
        key: value for key, value in run.config.items() if key != "prompts" or not run.prompts
    }
    return settings | {("config", name): value for name, value in _flattened(config)}


def _flattened(config: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif isinstance(value, list) and any(isinstance(part, dict) for part in value):
            yield from _flattened({str(n): part for n, part in enumerate(value)}, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _shown(name: str, value: Any) -> str | None:
    if value is None:
        return None
    if _SECRET_WORD.search(re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]", " ", name)):
        return HIDDEN
    return one_line(redact(as_text(value)), _LONGEST_VALUE)
