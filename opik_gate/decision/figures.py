"""Latency, cost and model calls. A zero or missing figure is never data."""

from collections.abc import Callable, Mapping
from statistics import fmean
from typing import Literal

from msgspec import Struct

from opik_gate.decision.items import Reading, Trial
from opik_gate.decision.stats import chance_of_rise, p90

Measure = Literal["app", "trace"]


class TraceSpans(Struct, gc=False):
    """What the spans of one trial's trace add up to."""

    latency_ms: float | None = None  # the application's own, as is the cost
    cost: float = 0.0
    priced: tuple[str, ...] = ()  # the model of each of its calls
    unpriced: tuple[str, ...] = ()
    judge_models: tuple[str, ...] = ()
    judge_error: str = ""
    whole: bool = True  # False if some are known to be missing


Spans = Mapping[str, TraceSpans]  # by trace id
_NO_SPANS = TraceSpans()


class Measured(Struct, frozen=True, gc=False):
    """One trial."""

    crashed: bool
    latency_ms: float | None
    cost: float | None
    calls: TraceSpans


class Figures(Struct, frozen=True):
    measure: Measure
    by_item: dict[str, list[Measured]]

    @property
    def trials(self) -> list[Measured]:
        return [trial for trials in self.by_item.values() for trial in trials]

    @property
    def latencies(self) -> list[float]:
        return [trial.latency_ms for trial in self.trials if trial.latency_ms]

    @property
    def costs(self) -> list[float]:
        return [trial.cost for trial in self.trials if trial.cost]

    def shared_with(self, other: "Figures") -> "Figures":
        """A slow item that was captured since says nothing about the code."""
        shared = {id_: trials for id_, trials in self.by_item.items() if id_ in other.by_item}
        return Figures(self.measure, shared)


class MeasuredRun(Struct, frozen=True):
    """A run, as one side of a comparison."""

    reading: Reading
    figures: Figures
    judge_model: str | None = None


class Rise(Struct, frozen=True):
    """One figure in two runs, over the items that both have."""

    before: float
    after: float
    old: Figures
    new: Figures
    figure: Callable[[Measured], float | None]
    of_p90: bool = False  # or of the mean

    @property
    def increase(self) -> float:
        return self.after / self.before - 1

    def beyond_chance(self, confidence: float) -> bool:
        pairs = []
        for id_, trials in self.new.by_item.items():
            old = [value for trial in self.old.by_item[id_] if (value := self.figure(trial))]
            new = [value for trial in trials if (value := self.figure(trial))]
            if old and new:
                pairs.append((fmean(old), fmean(new)))
        return chance_of_rise(pairs, self.after / self.before, self.of_p90) < 1 - confidence

    def in_words(self, show: Callable[[float], str]) -> str:
        return f"{show(self.before)} → {show(self.after)} ({self.increase:+.1%})"


def figures_of(reading: Reading, spans: Spans, measure: Measure) -> Figures:
    def measured(trial: Trial) -> Measured:
        calls, crashed = spans.get(trial.trace_id, _NO_SPANS), trial.outcome == "crashed"
        latency, cost = trial.latency_ms, trial.cost
        if measure == "app":
            latency, cost = (calls.latency_ms, calls.cost or None) if calls.whole else (None, None)
        return Measured(crashed, None if crashed else latency, cost, calls)

    by_item = {id_: [measured(t) for t in item.first_trials] for id_, item in reading.items.items()}
    return Figures(measure, by_item)


def latency_rise(old: Figures, new: Figures) -> Rise | None:
    before, after = old.latencies, new.latencies
    if not (before and after):
        return None
    return Rise(p90(before), p90(after), old, new, lambda trial: trial.latency_ms, of_p90=True)


def cost_rise(old: Figures, new: Figures) -> Rise | None:
    before, after = old.costs, new.costs
    if not (before and after):
        return None
    return Rise(fmean(before), fmean(after), old, new, lambda trial: trial.cost)
