"""A scripted model behind an OpenAI-compatible endpoint. It judges by matching words."""

import json
import re
from dataclasses import dataclass, field

from opik_gate.sandbox.web import Json, Reply, Request, json_reply

API_KEY = "sandbox-model-key"
_FRAMING = re.compile(
    r"the|a|an|to|of|that|is|are|response|answer|say|says|mentions?|states?|exactly|should"
    r"|does|not|never"
)


@dataclass
class ScriptedModel:
    drafts: list[Json] = field(default_factory=list)  # played before the rule below
    garbles: str | None = None  # any prompt that holds this text gets an unreadable reply
    prompts: list[list[Json]] = field(default_factory=list)

    def complete(self, request: Request) -> Reply:
        if (key := request.headers.get("authorization", "").removeprefix("Bearer ")) != API_KEY:
            error = {"message": f"Incorrect API key provided: {key}", "code": "invalid_api_key"}
            return json_reply({"error": error}, 401)
        self.prompts.append(request.body["messages"])
        prompt = request.body["messages"][-1]["content"]
        if self.garbles is not None and self.garbles in prompt:
            content = "I would rather not answer in JSON."
        else:
            content = json.dumps(
                _judge(prompt) if prompt.startswith("## Input") else self._draft(prompt)
            )
        message = {"role": "assistant", "content": content}
        return json_reply(
            {
                "id": "chatcmpl-sandbox",
                "object": "chat.completion",
                "created": 0,
                "model": request.body["model"],
                "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
                "usage": {"prompt_tokens": 400, "completion_tokens": 40, "total_tokens": 440},
            }
        )

    def _draft(self, prompt: str) -> Json:
        facts = json.loads(prompt)
        said = " ".join([facts.get("description", ""), *facts.get("feedback", ())])
        should = re.split(r"\b[Ss]hould ", said)[-1] if "should " in said.lower() else ""
        assertions = [f"The response should {should}"] if should else []
        if "error" in facts and not should:
            assertions = ["The response does not mention an error"]
        if "expected" in facts:
            assertions = [f"The response says {facts['expected']}"]
        failure = f"did not say {facts['expected']}" if "expected" in facts else "wrong answer"
        draft = {"assertions": assertions, "failure": failure, "input": f"Please {should}."}
        return draft | (self.drafts.pop(0) if self.drafts else {})


def _judge(prompt: str) -> Json:
    def part(name: str) -> str:
        return prompt.rpartition(f"---BEGIN {name}---")[2].rpartition(f"---END {name}---")[0]

    said, verdicts = set(_words(part("OUTPUT"))), {}
    for key, assertion in re.findall(r"^- `(assertion_\d+)`: (.*)$", part("ASSERTIONS"), re.M):
        wanted = _words(assertion.partition(" rather than ")[0])
        missing = [word for word in wanted if word not in said and not _FRAMING.fullmatch(word)]
        negative = bool({"not", "never"} & set(wanted))
        reason = f"The output lacks: {' '.join(missing)}." if missing else "The output says so."
        verdicts[key] = {"score": bool(missing) == negative, "reason": reason, "confidence": 0.9}
    return verdicts


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
