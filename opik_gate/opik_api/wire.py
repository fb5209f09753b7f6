"""The parts of Opik's replies that we read. Opik leaves null fields out."""

from datetime import datetime
from typing import Annotated, Any, Generic, TypeVar

from msgspec import Meta, Raw, Struct, convert

T = TypeVar("T")
Moment = Annotated[datetime, Meta(tz=True)]
NULL = Raw(b"null")


class Record(Struct, gc=False):
    id: str


class Page(Struct, Generic[T]):
    total: int
    content: list[T] = []


class Named(Record):
    name: str


class Dataset(Named):
    type: str = "dataset"
    project_id: str | None = None
    tags: list[str] | None = None
    latest_version: "VersionName | None" = None


class VersionName(Struct):
    version_name: str | None = None


class PromptVersion(Struct):
    id: str = ""
    commit: str = ""


class Experiment(Record):
    dataset_id: str
    created_at: Moment
    name: str = ""
    project_id: str | None = None
    type: str = "regular"
    evaluation_method: str = "dataset"
    status: str = "completed"
    metadata: Raw = NULL
    tags: list[str] | None = None
    prompt_versions: list[PromptVersion] | None = None
    dataset_version_summary: VersionName | None = None
    trace_count: int | None = None
    feedback_scores: "list[Score] | None" = None
    duration: dict[str, float | None] | None = None
    total_estimated_cost_avg: float | None = None
    total_count: int | None = None  # items with a judged trial


class Assertion(Struct, gc=False):
    name: str = ""
    description: str = ""


class EvaluatorConfig(Struct, gc=False):
    schema: list[Assertion] = []


class Evaluator(Struct, gc=False):
    type: str
    config: EvaluatorConfig


class ExecutionPolicy(Struct, gc=False):
    runs_per_item: int = 1
    pass_threshold: int = 1


class Version(Record):
    version_name: str
    version_hash: str
    evaluators: list[Evaluator] | None = None
    execution_policy: ExecutionPolicy | None = None


class AssertionResult(Struct, gc=False):
    value: str
    passed: bool
    reason: str | None = None


class Score(Struct, gc=False):
    name: str
    value: float | None = None
    reason: str | None = None


class Trial(Record):
    experiment_id: str
    trace_id: str
    input: Raw = NULL
    output: Raw = NULL
    trace_metadata: Raw = NULL
    duration: float | None = None
    total_estimated_cost: float | None = None
    execution_policy: ExecutionPolicy | None = None
    assertion_results: list[AssertionResult] | None = None
    feedback_scores: list[Score] | None = None


class Item(Record):
    data: dict[str, Any] = {}
    description: str | None = None
    trace_id: str | None = None
    tags: list[str] | None = None
    evaluators: list[Evaluator] | None = None
    execution_policy: ExecutionPolicy | None = None
    experiment_items: list[Trial] = []


class ItemToRun(Record):
    """With its evaluators whole, for Opik's SDK to build judges from."""

    data: dict[str, Any] = {}
    description: str | None = None
    trace_id: str | None = None
    tags: list[str] | None = None
    evaluators: list[dict[str, Any]] | None = None
    execution_policy: ExecutionPolicy | None = None

    @property
    def assertions(self) -> frozenset[str]:
        evaluators = convert(self.evaluators or [], list[Evaluator])
        return frozenset(one.description or one.name for one in assertions_of(evaluators))


class VersionToRun(Record):
    evaluators: list[dict[str, Any]] | None = None


class Span(Record):
    trace_id: str
    name: str = ""
    parent_span_id: str | None = None
    type: str = ""
    model: str | None = None
    start_time: datetime | None = None
    duration: float | None = None
    total_estimated_cost: float | None = None
    error_info: Raw = NULL


class ErrorInfo(Struct):
    exception_type: str = ""
    message: str | None = None


class Trace(Record):
    project_id: str
    start_time: Moment
    name: str = ""
    end_time: Moment | None = None
    last_updated_at: Moment | None = None
    input: Raw = NULL
    output: Raw = NULL
    error_info: ErrorInfo | None = None
    feedback_scores: list[Score] | None = None


def assertions_of(evaluators: list[Evaluator] | None) -> list[Assertion]:
    return [a for e in evaluators or () if e.type == "llm_judge" for a in e.config.schema]
