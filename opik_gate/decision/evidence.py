"""Everything that a verdict is decided on, and the order in which it is asked for."""

from bisect import bisect_left
from collections.abc import Mapping
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from opik_gate.decision.baseline import Choice
from opik_gate.decision.comparability import (
    Edit,
    check_comparable,
    different_judges,
    edits_since,
    mismatch,
)
from opik_gate.decision.figures import Figures, Measure, Spans, figures_of
from opik_gate.decision.forgiveness import needs_accepting
from opik_gate.decision.items import Reading
from opik_gate.decision.look_back import Past, Showing, look_back, safety_failures_of_own_code
from opik_gate.decision.source import Source
from opik_gate.errors import SpansMissing, TracesDeleted
from opik_gate.policy.model import Policy

MOST_EXCEPTIONS = 10


class Side(Struct, frozen=True):
    reading: Reading
    figures: Figures
    judge_model: str | None = None


class Evidence(Struct, frozen=True, kw_only=True):
    choice: Choice
    baseline: Side
    candidate: Side
    oldest: Side | None = None  # the accepted run, else the oldest that can be measured
    pasts: dict[str, Past] = {}  # of the failing items
    passed_under_other_judge: frozenset[str] = frozenset()
    failed_in_own_code: dict[str, Showing] = {}
    edits: dict[str, Edit] = {}
    tags: Mapping[str, frozenset[str]] = {}
    exceptions: dict[str, str] = {}  # by item


def gather(choice: Choice, policy: Policy, source: Source) -> Evidence:
    named = choice.reason == "named"
    baseline, as_run = source.read([choice.baseline, choice.candidate])
    check_comparable(baseline, as_run, policy, named)
    old_figures, new_figures = _figures(baseline, as_run, policy, source, named)
    old_judge, new_judge = source.judge_model(baseline), source.judge_model(as_run)
    if different_judges(old_judge, new_judge):
        reason = (
            f"The runs had different judge models: baseline {old_judge}, candidate {new_judge}."
        )
        raise mismatch(reason, "rerun one side with the other's judge model", as_run, policy, named)

    tags = tags_of(as_run, baseline, choice, source)
    candidate, failed_in_own_code = with_own_failures(as_run, tags, choice, policy, source)
    pasts = look_back(choice, baseline, candidate, policy, source)
    return Evidence(
        choice=choice,
        baseline=Side(baseline, old_figures, old_judge),
        candidate=Side(candidate, new_figures, new_judge),
        oldest=oldest_measurable(choice, new_figures, policy, source),
        pasts=pasts,
        passed_under_other_judge=_other_judge(pasts, choice, new_judge, source),
        failed_in_own_code=failed_in_own_code,
        edits=_edits(choice, baseline, as_run, source),
        tags=tags,
        exceptions=_exceptions(candidate, pasts, source),
    )


def tags_of(
    candidate: Reading, baseline: Reading, choice: Choice, source: Source
) -> dict[str, frozenset[str]]:
    """From either run or from today's suite: tagging protects at once, and untagging does not."""
    matter = choice.own_code or not all(item.passed for item in candidate.items.values())
    today = source.tags_since(candidate.run) if matter else {}
    return {
        id_: item.tags.union(today.get(id_, ()), baseline.items.get(id_, item).tags)
        for id_, item in candidate.items.items()
    }


def with_own_failures(
    candidate: Reading,
    tags: Mapping[str, frozenset[str]],
    choice: Choice,
    policy: Policy,
    source: Source,
) -> tuple[Reading, dict[str, Showing]]:
    safety_items = {id_ for id_, some in tags.items() if not some.isdisjoint(policy.safety_tags)}
    failures = safety_failures_of_own_code(choice, candidate, safety_items, source)
    failing = {
        id_: replace(candidate.items[id_], outcome="failed", trials=showing.item.trials)
        for id_, showing in failures.items()
    }
    return replace(candidate, items=candidate.items | failing), failures


def oldest_measurable(
    choice: Choice, candidate: Figures, policy: Policy, source: Source
) -> Side | None:
    """Only if it is older than the baseline, which the candidate is held to anyway."""
    enough = max(1, min(policy.min_items, len(candidate.by_item)))
    older = [run for run in reversed(choice.history) if run.order < choice.baseline.order]
    older = [run for run in older if run.trial_count >= enough]

    @cache
    def side(number: int) -> Side | None:
        reading = source.sample(older[number])
        [spans] = source.spans([reading], False) if _needs_spans(policy) else [{}]
        figures = figures_of(reading, spans, candidate.measure).shared_with(candidate)
        timed = sum(any(t.latency_ms for t in trials) for trials in figures.by_item.values())
        return Side(reading, figures) if timed >= enough else None

    if not older or side(0):
        return side(0) if older else None
    # Traces expire oldest first, so halving finds the first run that still has them.
    first = bisect_left(range(len(older)), True, lo=1, key=lambda n: side(n) is not None)
    return side(first) if older[first:] else None


def _needs_spans(policy: Policy) -> bool:
    """A trace's cost silently leaves out unpriced calls, so even `measure: trace` needs them."""
    by_app = policy.measure == "app" and policy.latency_p90_max_increase is not False
    return by_app or policy.cost_per_item_max_increase is not False


def _figures(
    baseline: Reading, candidate: Reading, policy: Policy, source: Source, named: bool
) -> tuple[Figures, Figures]:
    by_app = policy.measure == "app"
    new: Spans = {}
    old: Spans = {}
    try:
        if _needs_spans(policy):
            new, old = source.spans([candidate, baseline], insist=by_app)
    except TracesDeleted as deleted:
        if named or deleted.run_id == candidate.run.id:
            raise
        raise needs_accepting(deleted.reason, candidate, policy) from None
    if by_app and (reason := _lacks_spans(candidate, new)):
        raise SpansMissing(
            reason, "Run the suite again, or set `measure: trace` to measure whole traces."
        )
    if by_app and (reason := _lacks_spans(baseline, old)):
        remedy = "set `measure: trace` to measure whole traces"
        raise mismatch(reason, remedy, candidate, policy, named)

    measure: Measure = "app" if by_app and old and new else "trace"
    return figures_of(baseline, old, measure), figures_of(candidate, new, measure)


def _lacks_spans(reading: Reading, spans: Spans) -> str | None:
    if not (short := [trace_id for trace_id, trace in spans.items() if not trace.whole]):
        return None
    return (
        f"Opik lacks spans of {len(short):,} of the {len(reading.trials):,} trials of "
        f"{reading.run.label}, such as trace {min(short)}: they were deleted, or never arrived."
    )


def _other_judge(
    pasts: dict[str, Past], choice: Choice, judge: str | None, source: Source
) -> frozenset[str]:
    passes = {id_: past.last_pass for id_, past in pasts.items() if past.last_pass}
    judged_by = {
        run_id: source.judge_model(Reading(showing.run, {showing.item.id: showing.item}))
        for run_id, showing in {showing.run.id: showing for showing in passes.values()}.items()
        if run_id != choice.baseline.id
    }
    return frozenset(
        id_ for id_, one in passes.items() if different_judges(judged_by.get(one.run.id), judge)
    )


def _edits(
    choice: Choice, baseline: Reading, candidate: Reading, source: Source
) -> dict[str, Edit]:
    """An item that broke after the baseline, and was then edited, failed only in between."""
    between = [run for run in choice.history if run.order > baseline.run.order]
    before_change = [run for run in between if run.version != candidate.run.version][:1]
    edits = edits_since(baseline, candidate)
    for reading in source.read(before_change):
        edits |= {
            i: edit for i, edit in edits_since(reading, candidate).items() if edit.before.failing
        }
    return edits


def _exceptions(candidate: Reading, pasts: dict[str, Past], source: Source) -> dict[str, str]:
    """Of the items that may never have been tested."""
    untested = [id_ for id_, past in pasts.items() if not (past.last_pass or past.in_accepted)]
    trials = {id_: candidate.items[id_].telling_trial for id_ in sorted(untested)}
    crashed = [id_ for id_, t in trials.items() if t.outcome == "crashed"][:MOST_EXCEPTIONS]
    said = source.exceptions([trials[id_].trace_id for id_ in crashed])
    return dict(zip(crashed, said, strict=True))
