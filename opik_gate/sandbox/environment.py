"""Point every SDK at the stand-in, and away from the user's own Opik, Prefect, Slack and keys."""

import os
import re
from pathlib import Path

from opik_gate.sandbox.model import API_KEY

_THE_USERS = re.compile(
    r"^(OPIK|PREFECT|SLACK|OPENAI|LITELLM|ANTHROPIC|LANGSMITH|LANGCHAIN|GITHUB|CI_COMMIT|CI_MERGE|AWS_PARTNER)_|_API_KEY$|_PROXY$",
    re.IGNORECASE,
)
_LITELLM_DOWNLOADS = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)


def isolate(url: str, home: Path) -> None:
    """Call it before importing opik, litellm or prefect: they read settings at import."""
    for name in [name for name in os.environ if _THE_USERS.search(name)]:
        del os.environ[name]
    os.environ.update({f"LITELLM_LOCAL_{name}": "True" for name in _LITELLM_DOWNLOADS})
    os.environ.update(
        OPIK_URL_OVERRIDE=f"{url}/api",
        OPIK_CONFIG_PATH=os.devnull,
        OPIK_SENTRY_ENABLE="false",
        OPIK_ANALYTICS_ENABLE="false",
        OPIK_CONSOLE_LOGGING_LEVEL="ERROR",
        OPENAI_BASE_URL=f"{url}/v1",
        OPENAI_API_KEY=API_KEY,
        LITELLM_MODE="PRODUCTION",
        NO_PROXY="*",
        DO_NOT_TRACK="1",
        PREFECT_HOME=str(home),
        PREFECT_SERVER_ANALYTICS_ENABLED="false",
        PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
        PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS="false",
    )
