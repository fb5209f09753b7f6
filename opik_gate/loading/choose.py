"""Choosing the candidate and the baseline. A run is read only if its totals fall short."""

from collections.abc import Sequence

from opik_gate.decision import history as main
from opik_gate.decision.baseline import (
    JUDGE_FAILED,
    BaselineReason,
    ChosenRuns,
    baseline_on_record,
    check_no_hold_was_deleted,
    why_no_baseline,
)
from opik_gate.decision.rows import ReviewItem
from opik_gate.decision.runs import Run, SkippedRun
from opik_gate.errors import BaselineDeleted, Blocked, NothingToVerify, NoUsableBaseline
from opik_gate.loading.comparability import FIX_THE_JUDGE
from opik_gate.loading.forgiveness import needs_accepting
from opik_gate.loading.source import Source
from opik_gate.policy.model import Policy

RUN_THE_SUITE = "Run the suite with `opik-gate run`, or with Opik's SDK and then verify again."


def choose_runs(
    runs: Sequence[Run],
    policy: Policy,
    source: Source,
    candidate: Run | None = None,
    main_only: bool = False,
) -> ChosenRuns:
    newer: list[SkippedRun] = []
    candidate = candidate or _newest(runs, policy, source, main_only, newer)
    history = main.history_of(candidate, runs, policy)
    unjudged = [run for run in newer if run.why == JUDGE_FAILED]
    if unjudged and not (history.runs or history.accepted):
        raise judge_failure(next(r for r in runs if r.id == unjudged[0].experiment_id), source)
    try:
        chosen = baseline_on_record(candidate, history, runs, policy)
    except BaselineDeleted as deleted:
        raise needs_accepting(deleted.reason, source.read([candidate])[0], policy) from None
    if main_only and not (chosen or history.runs) and _fails_safety(candidate, policy, source):
        chosen = candidate, "only_run"  # or the nightly would list the suite as idle
    older: list[SkippedRun] = []
    baseline, reason = chosen or _run_before(candidate, history, policy, source, older)

    doubts = [
        ReviewItem(
            f"The newer run {run.name} was passed over because its judge failed, so this verdict "
            "is not about the newest code.",
            remedy=FIX_THE_JUDGE,
        )
        for run in unjudged
    ]
    in_doubt = main.doubts_about_main if main_only else main.doubts_about_trunk
    return ChosenRuns(
        candidate=candidate,
        baseline=baseline,
        reason=reason,
        history=history,
        skipped=newer + older,
        doubts=[*doubts, *in_doubt(candidate, _of_variant(runs, candidate), policy)],
        left_out=main.newer_left_out(candidate, _of_variant(runs, candidate), policy) * main_only,
    )


def judge_failure(run: Run, source: Source) -> Blocked:
    [reading] = source.read([run])
    undecided = (item for item in reading.items.values() if item.outcome == "undecided")
    item = next(undecided, None)
    error = source.judge_error(reading, item.trial_to_show) if item else ""
    return Blocked(f"The run {run.label} cannot be used: {JUDGE_FAILED}.", FIX_THE_JUDGE, error)


def _of_variant(runs: Sequence[Run], candidate: Run) -> list[Run]:
    return [run for run in runs if run.origin.variant == candidate.origin.variant]


def _newest(
    runs: Sequence[Run], policy: Policy, source: Source, main_only: bool, skipped: list[SkippedRun]
) -> Run:
    if policy.run_tags and any(r.regular for r in runs) and not main.candidates(runs, policy):
        raise Blocked(
            f"The suite has runs, but none is tagged {', '.join(policy.run_tags)}.",
            "Give the runs those tags, or correct run_tags in the policy.",
        )
    pool, unjudged = (main.on_main if main_only else main.candidates)(runs, policy), []
    for run in pool:
        if main_only and run.status == "running":
            skipped.append(SkippedRun(run.id, run.name, "it is still being made"))
        elif _judge_failed(run, source):
            skipped.append(SkippedRun(run.id, run.name, JUDGE_FAILED))
            unjudged.append(run)
        else:
            if main_only or main.is_main(run, policy):
                check_no_hold_was_deleted(run, runs)
            return run
    if main_only and not pool and main.candidates(runs, policy):
        raise Blocked("Every run of the suite names a variant.", "Run it once without --variant.")
    raise judge_failure(unjudged[0], source) if unjudged else _too_few_runs(policy)


def _judge_failed(run: Run, source: Source) -> bool:
    if (run.judged_items and not run.none_passed) or run.status == "failed":
        return False
    [reading] = source.read([run])
    return reading.judge_failed and not reading.crashed  # a crash needs no judge


def _fails_safety(run: Run, policy: Policy, source: Source) -> bool:
    [reading] = source.read([run])
    safety = (item for item in reading.items.values() if policy.is_safety(item.tags))
    return any(item.failing or item.count("failed") for item in safety)


def _run_before(
    candidate: Run, history: main.History, policy: Policy, source: Source, skipped: list[SkippedRun]
) -> tuple[Run, BaselineReason]:
    def usable(run: Run) -> bool:
        whole = run.trial_count >= candidate.trial_count and run.status != "running"
        if whole and run.judged_items and not run.none_passed:
            return True
        if why := why_no_baseline(source.read([run])[0]):
            skipped.append(SkippedRun(run.id, run.name, why))
        return not why

    if not history.runs and not main.is_main(candidate, policy):
        raise NothingToVerify(
            f"The suite has no earlier run of main_branch or of {candidate.branch}.",
            "Run the suite on your main branch, or name that as main_branch in the policy.",
        )
    if not history.runs:
        raise _too_few_runs(policy)
    reruns = []
    for run in history.since_accepted:
        if run.same_code(candidate):
            reruns.append(run)
        elif reruns and not run.comparable(candidate, policy):
            break  # the other code is on an older suite version, so only a rerun can be compared
        elif usable(run):
            why = "it is a rerun of the candidate's own code"
            skipped += [SkippedRun(rerun.id, rerun.name, why) for rerun in reruns]
            return run, "run_before"
    if rerun := next(filter(usable, reruns), None):  # there is no other code to compare with
        return rerun, "run_before"
    passed_over = "".join(f" {run.name} was passed over: {run.why}." for run in skipped[:3])
    raise NoUsableBaseline(
        f"The suite has fewer than two usable runs.{passed_over}",
        FIX_THE_JUDGE if any(run.why == JUDGE_FAILED for run in skipped) else RUN_THE_SUITE,
    )


def _too_few_runs(policy: Policy) -> Blocked:
    tagged = f" tagged {', '.join(policy.run_tags)}" if policy.run_tags else ""
    return NothingToVerify(f"The suite has fewer than two runs{tagged}.", RUN_THE_SUITE)
