"""Everything that we use from modules which the `opik` package does not export.

A new release of the SDK may move these, so only `running/tracing` imports any others.
"""

from opik import httpx_client, id_helpers
from opik.config import OpikConfig
from opik.evaluation.suite_evaluators.llm_judge import config as judge_config
from opik.evaluation.suite_evaluators.llm_judge import metric as judge_prompts

__all__ = ["OpikConfig", "httpx_client", "id_helpers", "judge_config", "judge_prompts"]
