"""Loading the table, in the order that its blockers are reported in."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime

from msgspec.structs import replace

from opik_gate.decision.baseline import ChosenRuns, check_age
from opik_gate.decision.figures import Measure, MeasuredRun
from opik_gate.decision.items import Reading
from opik_gate.decision.runs import Run
from opik_gate.decision.standings import Standing
from opik_gate.decision.table import Items, LastPass, Table
from opik_gate.decision.verdict import Verdict, decide
from opik_gate.errors import NothingToVerify, NoUsableBaseline, Unfinished
from opik_gate.loading.choose import choose_runs, judge_failure
from opik_gate.loading.comparability import check_comparable, different_judges, mismatch
from opik_gate.loading.figures import both_figures, creep_runs, measured
from opik_gate.loading.items import last_passes, load_items, runs_to_read_whole
from opik_gate.loading.source import Source
from opik_gate.policy.model import Policy

# Each costs a query.
MOST_EXCEPTIONS = 10
MOST_JUDGE_ERRORS = 3


def verdict_on(
    runs: Sequence[Run], policy: Policy, source: Source, now: datetime, main_only: bool = False
) -> Verdict:
    choice = choose_runs(runs, policy, source, main_only=main_only)
    table = (
        load_main(choice, runs, policy, source) if main_only else load_table(choice, policy, source)
    )
    check_age(table.choice.candidate, policy, now)
    return decide(table, policy, now)


def load_main(
    choice: ChosenRuns,
    runs: Sequence[Run],
    policy: Policy,
    source: Source,
    running_or_dead: Callable[[Run], Run] = lambda run: replace(run, status="cancelled"),
) -> Table:
    """The SDKs call a run completed from its start, so only its rows show that it is not."""
    try:
        return load_table(choice, policy, source)
    except Unfinished:
        runs = [running_or_dead(run) if run.id == choice.candidate.id else run for run in runs]
        with suppress(NothingToVerify, NoUsableBaseline):
            choice = choose_runs(runs, policy, source, main_only=True)
            return load_main(choice, runs, policy, source, running_or_dead)
        raise


def load_table(choice: ChosenRuns, policy: Policy, source: Source) -> Table:
    named = choice.reason == "named"
    baseline, as_run, *_ = source.read(runs_to_read_whole(choice, policy, source))
    if as_run.judge_failed and not as_run.crashed:
        raise judge_failure(as_run.run, source)
    if named and baseline.judge_failed:
        raise judge_failure(baseline.run, source)
    check_comparable(baseline, as_run, policy, named)
    old_figures, new_figures = both_figures(choice, baseline, as_run, policy, source)
    old_judge, new_judge = source.judge_model(baseline), source.judge_model(as_run)
    if different_judges(old_judge, new_judge):
        reason = (
            f"The runs had different judge models: baseline {old_judge}, candidate {new_judge}."
        )
        raise mismatch(reason, "rerun one side with the other's judge model", as_run, policy, named)

    items, rows = load_items(choice, policy, source)
    passes = last_passes(choice, items, rows, new_judge, source)
    baseline = items.candidate if baseline.run.id == as_run.run.id else baseline
    return Table(
        choice=choice,
        items=items,
        baseline=MeasuredRun(baseline, old_figures, old_judge),
        candidate=MeasuredRun(items.candidate, new_figures, new_judge),
        last_passes=passes,
        last_good=_last_good(passes, choice, new_figures.measure, policy, source),
        creep_runs=creep_runs(choice, new_figures, policy, source),
        errors=_exceptions(items, source) | _judge_errors(as_run, source),
    )


def exceptions_of(reading: Reading, item_ids: list[str], source: Source) -> dict[str, str]:
    """What was raised for the first few of these items that crashed."""
    trials = {id_: reading.items[id_].trial_to_show for id_ in item_ids}
    crashed = [id_ for id_, t in trials.items() if t.outcome == "crashed"][:MOST_EXCEPTIONS]
    said = source.exceptions([trials[id_].trace_id for id_ in crashed])
    return dict(zip(crashed, said, strict=True))


def _last_good(
    passes: dict[str, LastPass],
    choice: ChosenRuns,
    measure: Measure,
    policy: Policy,
    source: Source,
) -> MeasuredRun | None:
    """After a second push, the change that broke an item lies before the baseline."""
    newest = max(passes.values(), key=lambda one: (one.run.order, one.item.id), default=None)
    if newest is None or newest.run.order >= choice.baseline.order:
        return None
    reading = Reading(newest.run, {newest.item.id: newest.item})
    return MeasuredRun(reading, measured(reading, measure, policy, source))


def _exceptions(items: Items, source: Source) -> dict[str, str]:
    """Of the crashes that a report shows first: safety items, then regressions, then new ones."""

    def rank(id_: str) -> tuple[bool, bool, bool, str]:
        standing = items.standings.get(id_, Standing())
        return id_ not in items.safety, not standing.last_passed, standing.accepted, id_

    failing = (id_ for id_, item in items.candidate.items.items() if item.failing)
    return exceptions_of(items.candidate, sorted(failing, key=rank), source)


def _judge_errors(candidate: Reading, source: Source) -> dict[str, str]:
    undecided = sorted(id_ for id_, item in candidate.items.items() if item.outcome == "undecided")
    return {
        id_: source.judge_error(candidate, candidate.items[id_].trial_to_show)
        for id_ in undecided[:MOST_JUDGE_ERRORS]
    }
