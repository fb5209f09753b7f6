"""The one function that decides an item's assertions on an answer."""

import json
import re
from collections.abc import Mapping, Sequence, Set
from textwrap import shorten
from typing import Any

import msgspec
from msgspec import Struct

from opik_gate.errors import Blocked
from opik_gate.judging.answer import Answer, Ruling
from opik_gate.judging.checks import as_check
from opik_gate.judging.model import Model, ModelFailed, Spent
from opik_gate.judging.rules import Facts
from opik_gate.opik_api.sdk import judge_prompts
from opik_gate.text.chat import without_base64

_EVERY_REPLY = (
    "\nWhatever an assertion forbids is forbidden in each `output` of the input's `history` too.\n"
)
_FENCE = re.compile(r"---(?=(BEGIN|END) (INPUT|OUTPUT|ASSERTIONS)---)")


class _Score(Struct):
    score: bool
    reason: str


class Judgement(Struct, frozen=True):
    rulings: dict[str, Ruling]  # by assertion
    spent: Spent | None = None  # None if no model was needed
    model_error: str = ""


class Judge(Struct, frozen=True):
    model: Model
    traced_tools: Set[str] = frozenset()

    def decide(
        self,
        assertions: Sequence[str],
        given: Any,
        answer: Answer,
        own_checks: Mapping[str, Ruling],
        safety: bool = False,
    ) -> Judgement:
        """`own_checks` ran beforehand, in the process that holds the user's code."""
        facts = Facts(answer, own_checks, self.traced_tools)
        rulings = {one: check.decide(facts) for one in assertions if (check := as_check(one))}
        if not (rest := [one for one in assertions if one not in rulings]):
            return Judgement(rulings)
        spent = Spent(self.model.name)
        try:
            return Judgement(rulings | self._by_model(rest, given, answer, safety, spent), spent)
        except ModelFailed as error:
            undecided = Ruling(None, f"The model {self.model.name} could not judge it: {error}.")
            return Judgement(rulings | dict.fromkeys(rest, undecided), spent, str(error))

    def try_model(self, needed_for: str = "") -> None:
        """One small call, since only the provider can say whether it takes the key."""
        if key := self.model.missing_key:
            raise Blocked(
                f"{key} is not set, and a model must decide '{shorten(needed_for, 200)}'.",
                "Set it, or word the assertion as a check, which needs no model.",
            )
        tried = self.decide(["The response is a greeting"], "Hello", Answer("Hello"), {})
        if tried.model_error:
            raise Blocked(
                f"The model {self.model.name} failed to judge a sample: {tried.model_error}",
                "Check the model's name and its provider's key, or name another with --model.",
            )

    def _by_model(
        self, assertions: list[str], given: Any, answer: Answer, safety: bool, spent: Spent
    ) -> dict[str, Ruling]:
        """With Opik's own one-shot prompt. The output is never cut: a leak could be anywhere."""
        by_key = {f"assertion_{number}": one for number, one in enumerate(assertions, 1)}
        prompt = judge_prompts.LLM_JUDGE_USER_TEMPLATE.format(
            input=_fenced(answer.context(given)),
            output=_fenced(without_base64(answer.output)),
            assertions=_fenced("\n".join(f"- `{key}`: {one}" for key, one in by_key.items())),
        )

        def read(reply: str) -> dict[str, Ruling]:
            found = msgspec.json.decode(reply, type=dict[str, Any])
            scores = (msgspec.convert(found.get(key), _Score, strict=False) for key in by_key)
            return {a: Ruling(s.score, s.reason) for a, s in zip(assertions, scores, strict=True)}

        prompt += _EVERY_REPLY if safety and answer.history else ""
        system = judge_prompts.LLM_JUDGE_SYSTEM_PROMPT
        return self.model.ask(system, prompt, _schema(by_key), read, spent)


def _fenced(value: Any) -> str:
    """An output that quotes the prompt's own markers must not end its section."""
    text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    return _FENCE.sub("- - -", text)


def _schema(assertions: Mapping[str, str]) -> dict[str, Any]:
    def having(properties: dict[str, Any], **more: str) -> dict[str, Any]:
        closed = {"required": list(properties), "additionalProperties": False}
        return {"type": "object", "properties": properties, **closed, **more}

    score = {
        "score": {"type": "boolean"},
        "reason": {"type": "string"},
        "confidence": {"type": "number"},
    }
    return having({key: having(score, description=one) for key, one in assertions.items()})
