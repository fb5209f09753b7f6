"""Everything that we use from modules which the `opik` package does not export.

A new release of the SDK may move these, so no other module imports them.
"""

from opik import Opik, httpx_client, id_helpers, jsonable_encoder
from opik.api_objects.dataset.dataset_item import DatasetItem
from opik.config import OpikConfig
from opik.evaluation import types
from opik.evaluation.engine.engine import EvaluationEngine
from opik.evaluation.models import models_factory
from opik.evaluation.suite_evaluators.llm_judge import config as judge_config
from opik.evaluation.suite_evaluators.llm_judge import metric as judge_prompts

__all__ = [
    "DatasetItem",
    "OpikConfig",
    "httpx_client",
    "id_helpers",
    "jsonable_encoder",
    "judge_config",
    "judge_prompts",
    "models_factory",
    "new_engine",
]


def new_engine(client: Opik, project: str) -> EvaluationEngine:
    """With one worker and no output. A judge's error leaves its trial undecided."""
    tolerance = [types.ErrorTolerance.METRIC_ERRORS] if hasattr(types, "ErrorTolerance") else []
    return EvaluationEngine(client, project, 1, 0, "experiment", *tolerance)
