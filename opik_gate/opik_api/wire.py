"""The parts of Opik's replies that we read. Opik leaves null fields out."""

from contextlib import suppress
from datetime import datetime
from textwrap import shorten
from typing import Annotated, Any

from msgspec import Meta, Raw, Struct, ValidationError, convert, json

from opik_gate.text.secrets import redact

Moment = Annotated[datetime, Meta(tz=True)]
NULL = Raw(b"null")
ON_SOURCE_TRACE = "on_source_trace"  # in an item's data: what capture's proof found
ENTRYPOINT = "Entrypoint:"
OPENTELEMETRYS_TOOL = "execute_tool "  # how such a span's name begins; its type is `general`


class Record(Struct, gc=False):
    id: str


class Page[T](Struct):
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
    prompt_name: str = ""
    version_number: str = ""


class Experiment(Record):
    dataset_id: str
    created_at: Moment
    last_updated_at: Moment | None = None
    name: str = ""
    dataset_name: str = ""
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
    experiment_scores: "list[Score] | None" = None
    duration: dict[str, float | None] | None = None
    total_estimated_cost_avg: float | None = None
    total_count: int | None = None  # items with a judged trial
    passed_count: int | None = None


class Assertion(Struct, gc=False):
    name: str = ""
    description: str = ""

    @property
    def text(self) -> str:
        return self.description or self.name


_UNREADABLE = Assertion("(an evaluator whose assertions cannot be read)")


class EvaluatorConfig(Struct, gc=False):
    schema: Any = None  # Opik stores whatever it is sent


class Evaluator(Struct, gc=False):
    type: str
    config: EvaluatorConfig | None = None

    @property
    def assertions(self) -> list[Assertion] | None:
        """None if they cannot be read."""
        with suppress(ValidationError):
            return convert(self.config and self.config.schema, list[Assertion])
        return None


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

    def __post_init__(self) -> None:
        self.data = with_clean_keys(self.data)


class WholeItem(Record, omit_defaults=True):
    """With all that it takes to write it back."""

    data: dict[str, Any] = {}
    source: str | None = None
    description: str | None = None
    trace_id: str | None = None
    span_id: str | None = None
    tags: list[str] | None = None
    evaluators: list[dict[str, Any]] | None = None
    execution_policy: ExecutionPolicy | None = None

    def __post_init__(self) -> None:
        self.data = with_clean_keys(self.data)

    @property
    def assertions(self) -> list[str]:
        evaluators = convert(self.evaluators or [], list[Evaluator])
        return [one.text for one in assertions_of(evaluators)]

    @property
    def entrypoint(self) -> str:
        """The end of its description. People may have typed a note after the name."""
        _, mark, named = (self.description or "").rpartition(ENTRYPOINT)
        return named.strip().partition("\n")[0] if mark else ""

    @property
    def history(self) -> list[dict[str, Any]] | None:
        """Its earlier turns. Anything else under that key is the user's own data."""
        turns = self.data.get("history") if "input" in self.data else None
        if isinstance(turns, list) and all(isinstance(t, dict) and "input" in t for t in turns):
            return turns
        return None


class OfDataset(Struct):
    dataset_id: str


class VersionToRun(Record):
    version_name: str
    version_hash: str
    evaluators: list[dict[str, Any]] | None = None
    execution_policy: ExecutionPolicy | None = None


class TrialNotes(Struct, omit_defaults=True):
    """What `run` keeps in a trial's metadata: who was to decide each assertion."""

    by_code: list[str] = []
    by_model: list[str] = []
    replayed: list[str] = []  # the tools that were called and did not run
    undecided: str = ""  # why one has no result


class Span(Record):
    trace_id: str
    name: str = ""
    parent_span_id: str | None = None
    type: str = ""
    model: str | None = None
    start_time: datetime | None = None
    duration: float | None = None
    total_estimated_cost: float | None = None
    metadata: Any = None
    error_info: Raw = NULL


class ErrorInfo(Struct):
    exception_type: str = ""
    message: str | None = None

    @property
    def in_words(self) -> str:
        """Providers quote the key that they refused."""
        return shorten(redact(f"{self.exception_type}: {self.message or ''}"[:5000]), 300).rstrip(
            ":"
        )


class WholeSpan(Span):
    input: Any = None
    output: Any = None
    error_info: ErrorInfo | None = None  # type: ignore[assignment]


class Comment(Struct):
    text: str


class Reviewed(Record, kw_only=True):
    feedback_scores: list[Score] | None = None
    comments: list[Comment] | None = None

    @property
    def feedback(self) -> list[str]:
        scores = [
            f"{s.name} = {s.value}. {s.reason or ''}".strip() for s in self.feedback_scores or ()
        ]
        return scores + [comment.text for comment in self.comments or ()]


class Trace(Reviewed, kw_only=True):
    project_id: str
    start_time: Moment
    name: str = ""
    end_time: Moment | None = None
    last_updated_at: Moment | None = None
    input: Raw = NULL
    output: Raw = NULL
    metadata: Raw = NULL
    error_info: ErrorInfo | None = None
    thread_id: str | None = None
    span_count: int | None = None
    llm_span_count: int = 0
    has_tool_spans: bool = False

    @property
    def is_one_step(self) -> bool:
        """With its own input and output, so its spans tell of nothing more."""
        one = self.span_count in (0, 1) and not (self.llm_span_count or self.has_tool_spans)
        return one and NULL not in (self.input, self.output)

    @property
    def integration(self) -> str | None:
        return integration_in(json.decode(self.metadata))


class Thread(Reviewed, kw_only=True):
    project_id: str


class Queue(Named):
    scope: str = "trace"
    items_count: int = 0


class ScoreNames(Struct):
    scores: list[Score] = []


def integration_in(metadata: Any) -> str | None:
    """Which of Opik's logged a trace or a span, if one did."""
    fields = metadata if isinstance(metadata, dict) else {}
    return fields.get("created_from") or fields.get("integration")


def with_clean_keys(data: dict[str, Any]) -> dict[str, Any]:
    """Opik keeps a CSV file's byte-order mark in the first column's name, quotes and all."""
    if not any(key.startswith("\ufeff") for key in data):
        return data
    return {key.lstrip("\ufeff").strip('"'): value for key, value in data.items()}


def assertions_of(evaluators: list[Evaluator] | None) -> list[Assertion]:
    """One that cannot be read gets no result, so its item cannot pass on the others alone."""
    judges = (e.assertions for e in evaluators or () if e.type == "llm_judge")
    return [a for some in judges for a in ([_UNREADABLE] if some is None else some)]
