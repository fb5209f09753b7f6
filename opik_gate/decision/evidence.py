"""Everything that a verdict is decided on, and the order in which it is asked for."""

from collections.abc import Mapping
from itertools import pairwise

from msgspec import Struct

from opik_gate.decision.baseline import ChosenRuns
from opik_gate.decision.comparability import (
    Edit,
    check_comparable,
    different_judges,
    edits_since,
    mismatch,
)
from opik_gate.decision.creep_runs import creep_runs, needs_spans
from opik_gate.decision.figures import Figures, Measure, MeasuredRun, Spans, figures_of
from opik_gate.decision.forgiveness import needs_accepting
from opik_gate.decision.items import Reading
from opik_gate.decision.look_back import ItemHistory, ItemInRun, look_back
from opik_gate.decision.retries import as_it_counts
from opik_gate.decision.source import Source
from opik_gate.errors import SpansMissing, TracesDeleted
from opik_gate.policy.model import Policy

# Each costs a query.
MOST_EXCEPTIONS = 10
MOST_JUDGE_ERRORS = 3


class Evidence(Struct, frozen=True, kw_only=True):
    choice: ChosenRuns
    baseline: MeasuredRun
    candidate: MeasuredRun
    creep_runs: list[MeasuredRun] = []
    last_good: MeasuredRun | None = None  # where a regression last passed, if before the baseline
    pasts: dict[str, ItemHistory] = {}  # of the failing items
    passed_under_other_judge: frozenset[str] = frozenset()
    failed_in_own_code: dict[str, ItemInRun] = {}
    edits: dict[str, Edit] = {}
    tags: Mapping[str, frozenset[str]] = {}
    errors: dict[str, str] = {}  # by item: what the application or the judge raised


def gather(choice: ChosenRuns, policy: Policy, source: Source) -> Evidence:
    named = choice.reason == "named"
    baseline, as_run = source.read([choice.baseline, choice.candidate])
    check_comparable(baseline, as_run, policy, source, named)
    old_figures, new_figures = _figures(baseline, as_run, policy, source, named)
    old_judge, new_judge = source.judge_model(baseline), source.judge_model(as_run)
    if different_judges(old_judge, new_judge):
        reason = (
            f"The runs had different judge models: baseline {old_judge}, candidate {new_judge}."
        )
        raise mismatch(reason, "rerun one side with the other's judge model", as_run, policy, named)

    tags = tags_of(as_run, baseline, choice, source)
    candidate, failed_in_own_code = as_it_counts(as_run, tags, choice, policy, source)
    pasts = look_back(choice, baseline, candidate, policy, source)
    return Evidence(
        choice=choice,
        baseline=MeasuredRun(baseline, old_figures, old_judge),
        candidate=MeasuredRun(candidate, new_figures, new_judge),
        creep_runs=creep_runs(choice, new_figures, policy, source),
        last_good=_last_good(pasts, choice, new_figures.measure, policy, source),
        pasts=pasts,
        passed_under_other_judge=_other_judge(pasts, choice, new_judge, source),
        failed_in_own_code=failed_in_own_code,
        edits=_edits(choice, baseline, as_run, policy, source),
        tags=tags,
        errors=_exceptions(candidate, pasts, tags, policy, source) | _judge_errors(as_run, source),
    )


def tags_of(
    candidate: Reading, baseline: Reading, choice: ChosenRuns, source: Source
) -> dict[str, frozenset[str]]:
    """From either run or from today's suite: tagging protects at once, and untagging does not."""
    matter = choice.own_code or any(trial.outcome != "passed" for trial in candidate.trials)
    today = source.tags_since(candidate.run) if matter else {}
    return {
        id_: item.tags.union(today.get(id_, ()), baseline.items.get(id_, item).tags)
        for id_, item in candidate.items.items()
    }


def _figures(
    baseline: Reading, candidate: Reading, policy: Policy, source: Source, named: bool
) -> tuple[Figures, Figures]:
    by_app = policy.measure == "app"
    new: Spans = {}
    old: Spans = {}
    try:
        if needs_spans(policy):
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


def _last_good(
    pasts: dict[str, ItemHistory],
    choice: ChosenRuns,
    measure: Measure,
    policy: Policy,
    source: Source,
) -> MeasuredRun | None:
    """After a second push, the change that broke an item lies before the baseline."""
    passes = [past.last_pass for _, past in sorted(pasts.items()) if past.last_pass]
    if not passes or any(result.run.order >= choice.baseline.order for result in passes):
        return None
    newest = max(passes, key=lambda result: result.run.order)
    reading = Reading(newest.run, {newest.item.id: newest.item})
    [spans] = source.spans([reading], insist=False) if needs_spans(policy) else [{}]
    return MeasuredRun(reading, figures_of(reading, spans, measure))


def _other_judge(
    pasts: dict[str, ItemHistory], choice: ChosenRuns, judge: str | None, source: Source
) -> frozenset[str]:
    passes = {id_: past.last_pass for id_, past in pasts.items() if past.last_pass}
    judged_by = {
        run_id: source.judge_model(Reading(result.run, {result.item.id: result.item}))
        for run_id, result in {result.run.id: result for result in passes.values()}.items()
        if run_id != choice.baseline.id
    }
    return frozenset(
        id_ for id_, one in passes.items() if different_judges(judged_by.get(one.run.id), judge)
    )


def _edits(
    choice: ChosenRuns, baseline: Reading, candidate: Reading, policy: Policy, source: Source
) -> dict[str, Edit]:
    """An item that was edited because it broke may have failed only in runs after the baseline."""
    edits = edits_since(baseline, candidate)
    own = [run for run in choice.own_code + choice.own_branch if run.order > baseline.run.order]
    history = choice.history[: policy.history_runs]
    if choice.reason in ("accepted", "passed_gate"):
        history = [run for run in history if run.order > baseline.run.order]
    for runs in (history, own):
        tried = [r for r in reversed(runs) if r.version != candidate.run.version and r.trial_count]
        last_of_each_version = sorted({r.version: r for r in tried}.values(), key=lambda r: r.order)
        for reading, next_one in pairwise([*source.read(last_of_each_version), candidate]):
            # An older edit was shown when it was made. Only a safety item's is shown again.
            reviewed = reading.run.order < baseline.run.order or next_one is not candidate
            edited_then = edits_since(reading, next_one)
            for id_, edit in edits_since(reading, candidate).items():
                matters = not reviewed or policy.is_safety(edit.before.tags)
                if id_ in edited_then and edit.before.failing and matters:
                    edits[id_] = edit
    return edits


def _exceptions(
    candidate: Reading,
    pasts: dict[str, ItemHistory],
    tags: Mapping[str, frozenset[str]],
    policy: Policy,
    source: Source,
) -> dict[str, str]:
    """Of the crashes that a report shows first: safety items, then regressions, then new ones."""

    def rank(id_: str) -> tuple[bool, bool, bool, str]:
        past = pasts[id_]
        return not policy.is_safety(tags[id_]), not past.last_pass, past.accepted_as_failing, id_

    return exceptions_of(candidate, sorted(pasts, key=rank), source)


def exceptions_of(reading: Reading, item_ids: list[str], source: Source) -> dict[str, str]:
    """What was raised for the first few of these items that crashed."""
    trials = {id_: reading.items[id_].telling_trial for id_ in item_ids}
    crashed = [id_ for id_, t in trials.items() if t.outcome == "crashed"][:MOST_EXCEPTIONS]
    said = source.exceptions([trials[id_].trace_id for id_ in crashed])
    return dict(zip(crashed, said, strict=True))


def _judge_errors(candidate: Reading, source: Source) -> dict[str, str]:
    undecided = sorted(id_ for id_, item in candidate.items.items() if item.outcome == "undecided")
    return {
        id_: source.judge_error(candidate, candidate.items[id_].telling_trial)
        for id_ in undecided[:MOST_JUDGE_ERRORS]
    }
