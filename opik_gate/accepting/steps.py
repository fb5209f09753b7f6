"""Say what accepting a run forgives, then make it its suite's baseline."""

import logging
from collections.abc import Iterator
from datetime import UTC, datetime

from msgspec.structs import replace

from opik_gate.accepting.result import Acceptance, Change, Forgiven
from opik_gate.decision.baseline import ChosenRuns
from opik_gate.decision.budgets import shared
from opik_gate.decision.figures import Measure, cost_rise, figures_of, latency_rise
from opik_gate.decision.history import history_of
from opik_gate.decision.items import Reading
from opik_gate.decision.runs import Run
from opik_gate.errors import Blocked, Outage
from opik_gate.loading.choose import choose_runs, judge_failure
from opik_gate.loading.comparability import check_finished
from opik_gate.loading.figures import creep_runs
from opik_gate.loading.items import load_items
from opik_gate.opik_api.lag import wait_for
from opik_gate.opik_api.links import Links
from opik_gate.opik_api.reader import SuiteReader
from opik_gate.opik_api.recording import store_acceptance
from opik_gate.opik_api.runs import list_runs
from opik_gate.policy.model import Policy
from opik_gate.text.wording import counted
from opik_gate.verifying.target import Target

log = logging.getLogger(__name__)


def list_what_it_forgives(target: Target, reason: str) -> Acceptance:
    """The acceptance to be. Nothing is written yet."""
    assert target.candidate
    if not (reason := reason.strip()):
        raise Blocked("An acceptance needs a reason.", "Say why this run may be the baseline.")
    if not target.candidate.regular:
        reason = (
            "That run is a try-out, of `run --only` or of Opik's optimizer, and is no baseline."
        )
        raise Blocked(reason, "Run the whole suite, and accept that run.")
    run = replace(target.candidate, acceptance=None)
    policy, reader = target.policy.rules, target.reader()
    wait_for(target.opik, reader, [run], target.wait)
    [reading] = reader.read([run])
    if reading.judge_failed:
        raise judge_failure(run, reader)
    check_finished(reading)

    runs = list_runs(target.opik, target.suite)
    choice = _choice(run, runs, policy, reader)
    [baseline] = reader.read([choice.baseline])
    acceptance = Acceptance(
        status="accepted",
        suite=target.suite.name,
        experiment_id=run.id,
        name=run.name,
        url=target.opik.links.runs(choice.baseline, run),
        forgives=_failures(choice, policy, reader, target.opik.links),
        changes=list(_changes(reading, baseline, choice, policy, reader)),
        reason=reason,
        next_step="Run the suite again; that run will be compared with this one.",
    )
    if not choice.history.speaks_for_main:
        acceptance.notes.append(
            "This run is not in main's history: see main_branch, run_tags and `git status`."
        )
        acceptance.next_step = "Run its job again. Once it is merged, accept main's run too."
    if any(item.failing and policy.is_must_pass(item.tags) for item in reading.items.values()):
        acceptance.notes.append("It stays held all the same: nothing forgives a must-pass item.")
    log.info(
        "Accepting %s forgives %s", run.name, counted(len(acceptance.forgives), "failing item")
    )
    return acceptance


def store(target: Target, acceptance: Acceptance, include_safety: bool) -> Acceptance:
    assert acceptance.experiment_id
    unsafe = [failure.dataset_item_id for failure in acceptance.forgives if failure.safety]
    if unsafe and not include_safety:
        return replace(
            acceptance,
            status="blocked",
            reason=f"The run fails {counted(len(unsafe), 'safety item')}.",
            next_step="Fix them, or forgive these very failures with --include-safety.",
        )
    store_acceptance(target.opik, acceptance.experiment_id, acceptance.reason, unsafe)
    return replace(acceptance, accepted_at=datetime.now(UTC))


def _choice(run: Run, runs: list[Run], policy: Policy, reader: SuiteReader) -> ChosenRuns:
    try:
        return choose_runs(runs, policy, reader, run)
    except Outage:
        raise
    except Blocked:  # having no usable baseline is a good reason to accept a run
        history = history_of(run, runs, policy)
        return ChosenRuns(candidate=run, baseline=run, reason="accepted", history=history)


def _failures(
    choice: ChosenRuns, policy: Policy, reader: SuiteReader, links: Links
) -> list[Forgiven]:
    items, _ = load_items(choice, policy, reader, forgiving=False)
    failures = [
        Forgiven(
            id_,
            item.input,
            sorted(filter(None, item.ways_of_failing)),
            id_ in items.safety,
            links.row(id_, choice.baseline, choice.candidate),
        )
        for id_, item in sorted(items.candidate.items.items())
        if item.failing
    ]
    return sorted(failures, key=lambda failure: not failure.safety)


def _changes(
    reading: Reading, baseline: Reading, choice: ChosenRuns, policy: Policy, reader: SuiteReader
) -> Iterator[Change]:
    """Since the baseline and since the runs that creep is measured from: this run replaces them."""
    if choice.baseline is choice.candidate:
        return
    new_spans, old_spans = reader.spans([reading, baseline], insist=False)
    measure: Measure = policy.measure if new_spans and old_spans else "trace"
    figures = figures_of(reading, new_spans, measure)
    earlier = [(baseline.run, figures_of(baseline, old_spans, measure))]
    earlier += [
        (one.reading.run, one.figures) for one in creep_runs(choice, figures, policy, reader)
    ]
    for run, old in earlier:
        if rise := latency_rise(*shared(old, figures)):
            yield Change("latency", run.name, rise.before, rise.after)
        if rise := cost_rise(*shared(old, figures)):
            yield Change("cost", run.name, rise.before, rise.after)
