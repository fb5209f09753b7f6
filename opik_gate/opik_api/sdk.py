"""Everything that we use from modules which the `opik` package does not export.

A new release of the SDK may move these, so no other module imports them.
"""

from opik import httpx_client, id_helpers, jsonable_encoder, url_helpers
from opik.api_objects.dataset.dataset_item import DatasetItem
from opik.config import OpikConfig
from opik.evaluation.engine.engine import EvaluationEngine
from opik.evaluation.models import models_factory
from opik.evaluation.suite_evaluators.llm_judge import config as judge_config
from opik.evaluation.suite_evaluators.llm_judge import metric as judge_prompts
from opik.evaluation.types import ErrorTolerance

__all__ = [
    "DatasetItem",
    "ErrorTolerance",
    "EvaluationEngine",
    "OpikConfig",
    "httpx_client",
    "id_helpers",
    "jsonable_encoder",
    "judge_config",
    "judge_prompts",
    "models_factory",
    "url_helpers",
]
