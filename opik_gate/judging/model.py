"""Asking a model for JSON: OpenAI's directly, and any other through LiteLLM."""

import os
import random
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import httpx
from msgspec import Struct, field
from tenacity import retry, retry_if_exception, stop_after_attempt

from opik_gate.opik_api.sdk import judge_config
from opik_gate.text.secrets import redact

# Asking LiteLLM would cost its import. Any other provider is simply tried: Azure, Bedrock and
# Vertex have many ways to sign in.
PROVIDER_KEYS = {
    r"openai/|gpt-|chatgpt-|o\d": ("OPENAI_API_KEY",),
    r"anthropic/|claude-": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    r"gemini/": ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    r"mistral/": ("MISTRAL_API_KEY",),
    r"groq/": ("GROQ_API_KEY",),
    r"openrouter/": ("OPENROUTER_API_KEY",),
}
JUDGE_KEYS = [key for keys in PROVIDER_KEYS.values() for key in keys]
# LiteLLM and OpenAI's client are slow to import, and these need none of their translating.
_OPENAIS_OWN = re.compile(r"(openai/)?(?!.*-(pro|codex|chat))(gpt-4o|gpt-4\.1|gpt-5|o[34])[\w.-]*")
_EFFORT = {"reasoning_effort": judge_config.DEFAULT_REASONING_EFFORT}
_OPENAI_URL = "https://api.openai.com/v1"
_OPENAI_HEADERS = {
    "OPENAI_ORGANIZATION": "OpenAI-Organization",
    "OPENAI_ORG_ID": "OpenAI-Organization",
    "OPENAI_PROJECT_ID": "OpenAI-Project",
}
_TIMEOUT_SECONDS = 120
_RETRIES = 4
FIRST_PAUSE_SECONDS = 0.25  # tripled each time, which outlasts most of a rate limit's minute
_TRIES_TO_READ = 3


class ModelFailed(Exception):
    """In the provider's words, with any key hidden."""


class Spent(Struct):
    """What the calls for one question used."""

    model: str
    provider: str = "openai"
    usage: Counter[str] = field(default_factory=Counter)
    cost: float = 0  # zero where Opik works it out from the usage


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.is_server_error or error.response.status_code in (408, 429)
    return isinstance(error, httpx.TransportError)


class Model:
    def __init__(self, name: str = "") -> None:
        self.name = name.strip() or judge_config.DEFAULT_MODEL_NAME

    @property
    def key_names(self) -> tuple[str, ...]:
        return next((keys for p, keys in PROVIDER_KEYS.items() if re.match(p, self.name)), ())

    @property
    def missing_key(self) -> str | None:
        _load_litellms_dotenv_file()
        has_key = not self.key_names or any(os.environ.get(n, "").strip() for n in self.key_names)
        return None if has_key else self.key_names[0]

    def retired_snapshot(self) -> str | None:
        """This model if LiteLLM lists it as retired, or its newest dated form if all are."""
        today, name = f"{datetime.now(UTC):%Y-%m-%d}", self.name.removeprefix("openai/")
        retired = {
            known: facts.get("deprecation_date", "never") <= today
            for known, facts in _litellm().model_cost.items()
            if re.fullmatch(rf"{re.escape(name)}(-[\d-]{{8,10}})?", known)
        }
        if retired.pop(name, False):
            return name
        return max(retired) if retired and all(retired.values()) else None

    def ask[T](
        self, system: str, user: str, schema: dict[str, Any], read: Callable[[str], T], spent: Spent
    ) -> T:
        """`read` raises ValueError for a reply that it cannot use, and the model is asked again."""
        shape = {"name": schema.get("title", "reply"), "schema": schema, "strict": True}
        request = {
            "messages": [{"role": "system", "content": system}, {"role": "user", "content": user}],
            "response_format": {"type": "json_schema", "json_schema": shape},
        }
        for _ in range(_TRIES_TO_READ):
            text = self._complete(request, spent)
            with suppress(ValueError):  # providers with no JSON mode put a code fence around it
                return read(text[text.find("{") : text.rfind("}") + 1])
        raise ModelFailed("its replies were unreadable")

    def _complete(self, request: dict[str, Any], spent: Spent) -> str:
        if self.missing_key:
            raise ModelFailed(f"{self.missing_key} is not set")
        try:
            direct = _OPENAIS_OWN.fullmatch(self.name)
            reply = self._of_openai(request) if direct else self._of_any(request, spent)
            text = reply["choices"][0]["message"].get("content") or ""
        except Exception as error:
            said = " ".join(redact(f"{type(error).__name__}: {error}").split())
            raise ModelFailed(said[:300]) from None
        spent.model = reply.get("model") or spent.model
        usage = reply.get("usage") or {}
        spent.usage.update({name: n for name, n in usage.items() if isinstance(n, int)})
        return str(text)

    @retry(
        retry=retry_if_exception(_is_transient),
        stop=stop_after_attempt(1 + _RETRIES),
        wait=lambda state: FIRST_PAUSE_SECONDS * 3**state.attempt_number * random.uniform(0.5, 1),
        reraise=True,
    )
    def _of_openai(self, request: dict[str, Any]) -> Any:
        env = os.environ
        url = env.get("OPENAI_BASE_URL") or env.get("OPENAI_API_BASE") or _OPENAI_URL
        headers = {"Authorization": f"Bearer {env['OPENAI_API_KEY'].strip()}"}
        headers |= {header: env[name] for name, header in _OPENAI_HEADERS.items() if env.get(name)}
        name = self.name.removeprefix("openai/")
        body = request | {"model": name} | ({} if name.startswith("gpt-4") else _EFFORT)
        reply = _http().post(f"{url.rstrip('/')}/chat/completions", json=body, headers=headers)
        if not reply.is_success:
            said = f"{reply.status_code} {reply.text}"
            raise httpx.HTTPStatusError(said, request=reply.request, response=reply)
        return reply.json()

    def _of_any(self, request: dict[str, Any], spent: Spent) -> Any:
        litellm = _litellm()
        request = request | (_EFFORT if litellm.supports_reasoning(self.name) else {})
        reply = litellm.completion(
            self.name, timeout=_TIMEOUT_SECONDS, num_retries=_RETRIES, drop_params=True, **request
        )
        spent.provider = litellm.get_llm_provider(self.name)[1]
        with suppress(Exception):  # it raises for a model that it has no price for
            spent.cost += litellm.completion_cost(reply)
        return reply.model_dump()


@cache
def _http() -> httpx.Client:
    return httpx.Client(timeout=_TIMEOUT_SECONDS, limits=httpx.Limits(max_connections=None))


def _litellm() -> ModuleType:
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # else a download at import
    import litellm

    litellm.suppress_debug_info = True  # it prints advice to standard output
    return litellm


@cache
def _load_litellms_dotenv_file() -> None:
    """On import it loads the nearest `.env` above its own folder, which may hold the key."""
    spec = find_spec("litellm")
    folders = Path(spec.origin).parents if spec and spec.origin else ()
    file = next((folder / ".env" for folder in folders if (folder / ".env").is_file()), None)
    if file and os.environ.get("LITELLM_MODE", "DEV") == "DEV":
        from dotenv import load_dotenv

        load_dotenv(file)
