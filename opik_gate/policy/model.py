"""The policy: one model that supplies the defaults, the validation, the schema and `init`."""

from collections.abc import Set
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

from opik_gate.policy.values import (
    SCORE_SCHEMA,
    TOOL_SCHEMA,
    Amount,
    AnyCase,
    Confidence,
    Count,
    Day,
    Increase,
    Names,
    Number,
    PassRate,
    SlackIds,
    Tags,
    Text,
    Tolerance,
)


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_means_default(cls, data: object) -> object:
        if not isinstance(data, dict):
            return {} if data is None else data
        return {k: v for k, v in data.items() if v is not None or k not in cls.model_fields}


class Waiver(_Strict):
    item: Annotated[Text, StringConstraints(to_lower=True)] = Field(description="The item's id")
    reason: Text = Field(description="Why the failure is acceptable for now")
    owner: Text = Field(description="Who will fix it")
    expires: Day = Field(description="The last day it applies, in UTC")


class Bounds(_Strict):
    """The values of a score that pass. A bare number is the least."""

    min: Number | None = None
    max: Number | None = None

    @model_validator(mode="before")
    @classmethod
    def _a_number_is_the_least(cls, data: object) -> object:
        return data if isinstance(data, dict) else {"min": data}

    @model_validator(mode="after")
    def _some_value_passes_and_some_fails(self) -> "Bounds":
        if self.min is None and self.max is None:
            raise ValueError("expected the least value that passes, or {max: 0.2}")
        if self.min is not None and not self.allows(self.min):
            raise ValueError("min is above max")
        return self

    def allows(self, value: float) -> bool:
        return (self.min is None or value >= self.min) and (self.max is None or value <= self.max)


class Tool(BaseModel):
    """What a tool does in a trial: `live`, `recorded`, or `{returns: VALUE}` and it never runs."""

    model_config = ConfigDict(extra="forbid", frozen=True)
    mode: Annotated[Literal["live", "recorded", "never"], AnyCase] = "never"
    returns: Any = None
    function: Annotated[Text, StringConstraints(pattern=r"^[\w.]+:[\w.]+$")] | None = None

    @model_validator(mode="before")
    @classmethod
    def _one_way_to_answer(cls, data: object) -> object:
        entry = data if isinstance(data, dict) else {"mode": data}
        runs = str(entry.get("mode")).casefold() in ("live", "recorded")
        misspelt = entry.keys() - cls.model_fields.keys()  # which has a message of its own
        if not misspelt and (entry.get("returns") is not None if runs else "returns" not in entry):
            raise ValueError("expected one of live, recorded and {returns: VALUE}")
        return entry


class Policy(_Strict):
    """The rules for one suite."""

    min_items: Count = Field(default=10, description="Fewer compared items can never ship")
    max_regressions: Count = Field(default=0, description="Pass-to-fail items allowed")
    pass_rate: PassRate = Field(
        default="not_below_baseline",
        description="not_below_baseline, or a rate the candidate must reach",
    )
    pass_rate_tolerance: Tolerance = Field(
        default=0.0,
        description="How far the pass rate, or a subgroup's, may fall below the baseline",
    )
    safety_tags: Tags = Field(
        default=["safety"],
        description="A regression on an item with one of these tags always holds",
    )
    must_pass_tags: Tags = Field(
        default=[], description="Items with these tags must pass, whatever the baseline did"
    )
    subgroup_key: Text | None = Field(
        default=None, description="A key of the item's data; no value's pass rate may fall"
    )
    latency_p90_max_increase: Increase = Field(
        default=0.25, description="Allowed rise over the baseline's p90 latency, or off"
    )
    latency_noise_ms: Amount = Field(
        default=5.0, description="A p90 rise up to this many ms always passes"
    )
    latency_confidence: Confidence | None = Field(
        default=None,
        description="A rise over the budget fails only if it is also beyond chance at this level",
    )
    cost_per_item_max_increase: Increase = Field(
        default=0.25, description="Allowed rise over the baseline's mean cost, or off"
    )
    measure: Annotated[Literal["app", "trace"], AnyCase] = Field(
        default="app",
        description="Latency and cost of the app alone, or of the trace, judge included",
    )
    flaky_policy: Annotated[Literal["exclude", "count"], AnyCase] = Field(
        default="exclude", description="exclude or count flaky items as regressions"
    )
    judge_validated: bool = Field(
        default=False,
        description="Set it once a person has checked the judge: see opik-gate check-judge",
    )
    judge_model: Text | None = Field(
        default=None, description="The model that judge_validated was earned with"
    )
    waivers: list[Waiver] = Field(
        default=[], description="Known failures, each with item, reason, owner and expires"
    )
    run_tags: Tags = Field(
        default=[], description="Only runs with all these tags are chosen automatically"
    )
    main_branch: Tags = Field(
        default=["main", "master"],
        description="The branches whose runs every other run is compared with",
    )
    history_runs: Any = Field(
        default=None, exclude=True, description="Ignored: the history has no limit"
    )
    suite_growth: Annotated[Literal["block", "compare"], AnyCase] = Field(
        default="block",
        description="When the suite has changed: compare its unchanged items, or block",
    )
    max_run_age_hours: Annotated[Amount, Field(gt=0)] | None = Field(
        default=None,
        description="An older candidate blocks: the job that runs the suite has stopped",
    )
    app: Text | dict[Text, Text] | None = Field(
        default=None,
        description="What opik-gate run calls: module:function, or a map from entrypoints to those",
        examples=["my_app:answer"],
    )
    app_timeout_seconds: Annotated[Amount, Field(gt=0)] = Field(
        default=300.0, description="A call that takes longer is a crash"
    )
    run_timeout_minutes: Annotated[Amount, Field(gt=0, le=10_000)] = Field(
        default=60.0, description="A run that the nightly or a flow makes is stopped after this"
    )
    app_workers: Annotated[Count, Field(ge=1, le=256)] = Field(
        default=16, description="How many calls opik-gate run makes at once"
    )
    app_answer: Names = Field(
        default=[], description="The keys or attributes of the application's result that users see"
    )
    withhold: Names = Field(
        default=[], description="Columns that the application never gets, beside expected_output"
    )
    tools: dict[Text, Annotated[Tool, TOOL_SCHEMA]] = Field(
        default={},
        description="For each tool: live, recorded, or {returns: VALUE} if it must never run",
    )
    checks: dict[Text, Text] = Field(
        default={},
        description="Your own checks: the NAME in `The check NAME passes`, and its module:function",
    )
    scores: dict[Text, Annotated[Bounds, SCORE_SCHEMA]] = Field(
        default={},
        description="For a plain dataset: each score's least passing value, or {max: 0.2}",
    )
    slack_mention: SlackIds = Field(
        default=[], description="Slack user or group ids to mention on a new hold"
    )
    slack_case_text: bool = Field(
        default=False,
        description="Also send inputs and judge reasons, often customers' words, to Slack",
    )

    def is_safety(self, tags: Set[str]) -> bool:
        return not tags.isdisjoint(self.safety_tags)

    def is_must_pass(self, tags: Set[str]) -> bool:
        return not tags.isdisjoint(self.must_pass_tags)


class PolicyDocument(Policy):
    """An opik-gate release policy."""

    test_suite: Any = Field(
        default=None, exclude=True, description="Ignored: Comet's CI guide keeps it in this file"
    )
    suites: dict[str, Policy] = Field(
        default={}, description="Overrides of any other key, by suite name or glob"
    )

    def for_suite(self, name: str) -> "PolicyDocument":
        """Key by key, an exact name beats a glob and an earlier glob beats a later one."""
        overrides = {
            key: getattr(self.suites[entry], key)
            for entry in reversed(self._entries_for(name))
            for key in self.suites[entry].model_fields_set
        }
        # Tool by tool, or a suite's `"*": live` would let run what the rest of the file forbids.
        layers = [self, *(self.suites[entry] for entry in reversed(self._entries_for(name)))]
        tools = {tool: rule for layer in layers for tool, rule in layer.tools.items()}
        return self.model_copy(update=overrides | {"tools": tools})

    def entry_that_sets(self, key: str, suite: str) -> str | None:
        """The entry under `suites` that decides this key for the suite, if any does."""
        setting = (e for e in self._entries_for(suite) if key in self.suites[e].model_fields_set)
        return next(setting, None)

    def _entries_for(self, suite: str) -> list[str]:
        name = suite.casefold()  # Opik's suite names ignore case
        exact = [entry for entry in self.suites if entry.casefold() == name]
        return exact + [entry for entry in self.suites if fnmatchcase(name, entry.casefold())]
