"""The user's own checks. Only the policy names their code: text stored in Opik never does."""

from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from functools import partial
from typing import Any

from opik_gate.errors import Blocked
from opik_gate.judging.answer import Answer, Ruling
from opik_gate.judging.checks import as_check
from opik_gate.judging.rules import Own
from opik_gate.text.chat import valid_unicode
from opik_gate.text.secrets import redact
from opik_gate.users_code import Worker, imported


def own_checks_of(assertions: Iterable[str], named: Mapping[str, str]) -> dict[str, str]:
    """Each that the assertions name, with its `module:function` from the policy."""
    by_name = {name.casefold(): function for name, function in named.items()}
    names = [check.name for check in map(as_check, assertions) if isinstance(check, Own)]
    if unknown := [name for name in names if name.casefold() not in by_name]:
        raise Blocked(
            f"An assertion names the check {unknown[0]}, and the policy does not.",
            f"Add `checks: {{{unknown[0]}: MODULE:FUNCTION}}` to the policy.",
        )
    return {name: by_name[name.casefold()] for name in names}


def load_own_checks(checks: Mapping[str, str]) -> dict[str, Callable[..., Any]]:
    return {name: imported(function, "The check") for name, function in checks.items()}


def run_own_checks(
    checks: Mapping[str, Callable[..., Any]], given: Any, answer: Answer, worker: Worker
) -> dict[str, Ruling]:
    def ruling(name: str) -> Ruling:
        try:
            result = worker.call(partial(checks[name], deepcopy(given), deepcopy(answer)))
        except AssertionError as error:
            return Ruling(False, _shown(f"The check {name} failed: {error}").rstrip(": "))
        except Exception as error:
            return Ruling(None, _shown(f"The check {name} raised {error!r}."))
        # Not by truthiness: (False, "why") and a forgotten `return` must decide nothing.
        if type(result).__name__ not in ("bool", "bool_"):
            kind = type(result).__name__
            return Ruling(None, f"The check {name} returned a {kind}, not True or False.")
        return Ruling(bool(result), f"The check {name} returned {bool(result)}.")

    return {name: ruling(name) for name in checks}


def _shown(text: str) -> str:
    return redact(valid_unicode(text))[:300]
