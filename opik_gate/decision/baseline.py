"""Which runs a verdict rests on.

The baseline is the last run that passed the gate or that a person accepted; with none, it is the
run before. A recorded hold keeps the baseline that it was measured against. The run before may
itself be broken, so no failure is forgiven for being in the baseline: `look_back` follows each
failing item through the history, and `creep` does so for the figures.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct

from opik_gate.decision.comparability import FIX_THE_JUDGE, JUDGE_FAILED, judge_failure
from opik_gate.decision.forgiveness import needs_accepting
from opik_gate.decision.history import (
    candidates,
    earlier_of_branch,
    history_of,
    is_main,
    newer_but_cancelled,
    newer_left_out,
    on_main,
    own_code_of,
    possible_trunk,
)
from opik_gate.decision.runs import Run
from opik_gate.decision.source import Source
from opik_gate.errors import Blocked, NothingToVerify, NoUsableBaseline
from opik_gate.policy.model import Policy

RUN_THE_SUITE = "Run the suite with `opik-gate run`, or with Opik's SDK and then verify again."

BaselineReason = Literal[
    "accepted", "passed_gate", "recorded_hold", "run_before", "only_run", "named"
]


class SkippedRun(Struct, frozen=True):
    experiment_id: str
    name: str
    why: str


class ChosenRuns(Struct, frozen=True, kw_only=True):
    candidate: Run
    baseline: Run
    reason: BaselineReason
    accepted: Run | None = None
    history: list[Run] = []  # newest first, down to the accepted run
    own_code: list[Run] = []  # earlier runs of the candidate's code, whatever their branch or tags
    own_branch: list[Run] = []  # earlier runs of its branch, unless that is main
    likely_main: str | None = None  # with no run of main_branch: a branch that ran before this one
    newer_unjudged: list[SkippedRun] = []
    passed_over: list[SkippedRun] = []
    # When the verdict is to speak for main, signs that the candidate is not main as it is now.
    newer_cancelled: Run | None = None
    newer_left_out: list[Run] = []
    possible_trunk: str | None = None


def choose_runs(
    runs: Sequence[Run],
    policy: Policy,
    source: Source,
    candidate: Run | None = None,
    main_only: bool = False,
) -> ChosenRuns:
    newer_unjudged: list[SkippedRun] = []
    if candidate is None:
        pool = candidates(runs, policy)
        if not pool and policy.run_tags and any(run.regular for run in runs):
            raise _no_tagged_run(policy)
        pool = on_main(pool, policy) if main_only else pool
        candidate = _newest_judged(pool, policy, source, newer_unjudged)
    history = history_of(candidate, runs, policy)
    if newer_unjudged and not (history or candidate.acceptance):
        raise judge_failure(pool[0], source)
    accepted = max(
        (run for run in (candidate, *history) if run.acceptance),
        key=lambda run: (run.acceptance and run.acceptance.at, run.order),
        default=None,
    )
    if accepted:
        history = [run for run in history if run.order >= accepted.order]

    passed_over: list[SkippedRun] = []
    if accepted is candidate:
        baseline: tuple[Run, BaselineReason] = candidate, "accepted"
    elif trusted := _trusted_run(candidate, history, accepted, runs, policy, source):
        baseline = trusted
    elif main_only and not history and _fails_safety(candidate, policy, source):
        baseline = candidate, "only_run"  # or the nightly would list the suite as idle
    else:
        baseline = _run_before(candidate, history, policy, source, passed_over), "run_before"
    return ChosenRuns(
        candidate=candidate,
        baseline=baseline[0],
        reason=baseline[1],
        accepted=accepted,
        history=history,
        own_code=own_code_of(candidate, runs, policy),
        own_branch=[] if is_main(candidate, policy) else earlier_of_branch(candidate, runs),
        likely_main=_likely_main(candidate, runs, policy),
        newer_unjudged=newer_unjudged,
        passed_over=passed_over,
        newer_cancelled=newer_but_cancelled(candidate, runs, policy) if main_only else None,
        newer_left_out=newer_left_out(candidate, runs, policy) if main_only else [],
        possible_trunk=possible_trunk(candidate, runs, policy) if main_only else None,
    )


def as_given(baseline: Run, candidate: Run) -> ChosenRuns:
    accepted = baseline if baseline.acceptance else None
    return ChosenRuns(candidate=candidate, baseline=baseline, reason="named", accepted=accepted)


def check_age(candidate: Run, policy: Policy, now: datetime) -> None:
    hours = (now - candidate.created_at) / timedelta(hours=1)
    if policy.max_run_age_hours is not None and hours > policy.max_run_age_hours:
        raise Blocked(
            f"The candidate {candidate.label} is {hours:.1f} hours old, "
            f"and max_run_age_hours is {policy.max_run_age_hours:g}.",
            "Restart the job that runs this suite.",
        )


def _fails_safety(run: Run, policy: Policy, source: Source) -> bool:
    [reading] = source.read([run])
    safety = (item for item in reading.items.values() if policy.is_safety(item.tags))
    return any(item.failing or item.count("failed") for item in safety)


def _likely_main(candidate: Run, runs: Sequence[Run], policy: Policy) -> str | None:
    usable = [run for run in candidates(runs, policy) if run.order <= candidate.order]
    if not usable or any(is_main(run, policy) for run in (candidate, *usable)):
        return None
    return None if usable[-1].branch == candidate.branch else usable[-1].branch


def _newest_judged(
    pool: Sequence[Run], policy: Policy, source: Source, skipped: list[SkippedRun]
) -> Run:
    if not pool:
        raise _too_few_runs(policy)
    for run in pool:
        if (run.judged_items and not run.none_passed) or run.status == "failed":
            return run
        [reading] = source.read([run])
        if reading.crashed or not reading.judge_failed:  # a crash needs no judge
            return run
        skipped.append(SkippedRun(run.id, run.name, JUDGE_FAILED))
    raise judge_failure(pool[0], source)


def _trusted_run(
    candidate: Run,
    history: Sequence[Run],
    accepted: Run | None,
    runs: Sequence[Run],
    policy: Policy,
    source: Source,
) -> tuple[Run, BaselineReason] | None:
    """Going back in time, the first run that was accepted, passed, or that a hold points to."""
    existing = {run.id for run in runs if run.trial_count}  # deleting its traces empties a run
    usable = {
        run.id: run for run in history if run.id in existing and _comparable(run, candidate, policy)
    }
    for run in (candidate, *history):
        if run is accepted:
            return (run, "accepted") if run.id in usable else None
        if run.id in usable and _passed_gate(run):
            return run, "passed_gate"
        if run.verdict and run.verdict.status == "hold":
            if run.verdict.baseline_id in usable:
                return usable[run.verdict.baseline_id], "recorded_hold"
            if run.verdict.baseline_id not in existing:
                cause = f"{run.label} was held against a baseline that has since been deleted."
                raise needs_accepting(f"The run {cause}", source.read([candidate])[0], policy)
    return None


def _passed_gate(run: Run) -> bool:
    # An accepted run ships against itself. Once its acceptance is withdrawn, that proves nothing.
    if run.verdict is None or run.verdict.baseline_id == run.id:
        return False
    return run.verdict.status == "ship" or bool(run.verdict.passed_gate)


def _comparable(run: Run, candidate: Run, policy: Policy) -> bool:
    return policy.suite_growth == "compare" or run.version == candidate.version


def _run_before(
    candidate: Run,
    history: Sequence[Run],
    policy: Policy,
    source: Source,
    skipped: list[SkippedRun],
) -> Run:
    if not history and not is_main(candidate, policy):
        raise NothingToVerify(
            f"The suite has no earlier run of main_branch or of {candidate.branch}.",
            "Run the suite on your main branch, or name that as main_branch in the policy.",
        )
    if not history:
        raise _too_few_runs(policy)
    retries = []
    for run in history:
        if run.same_code(candidate):
            retries.append(run)
        elif retries and not _comparable(run, candidate, policy):
            break  # the other code is on an older suite version, so only a rerun can be compared
        elif _usable(run, candidate, source, skipped):
            why = "it is a rerun of the candidate's own code"
            skipped += [SkippedRun(retry.id, retry.name, why) for retry in retries]
            return run
    for run in retries:  # there is no other code to compare with
        if _usable(run, candidate, source, skipped):
            return run
    passed_over = "".join(f" {run.name} was passed over: {run.why}." for run in skipped[:3])
    raise NoUsableBaseline(
        f"The suite has fewer than two usable runs.{passed_over}",
        FIX_THE_JUDGE if any(run.why == JUDGE_FAILED for run in skipped) else RUN_THE_SUITE,
    )


def _usable(run: Run, candidate: Run, source: Source, skipped: list[SkippedRun]) -> bool:
    """A run is read only if Opik's totals for it fall short."""
    whole = run.trial_count >= candidate.trial_count and run.status != "running"
    if whole and run.judged_items and not run.none_passed:
        return True
    [reading] = source.read([run])
    if not reading.finished:
        why = "it is unfinished, or its traces were deleted"
    elif reading.judge_failed:
        why = JUDGE_FAILED
    elif all(trial.outcome == "crashed" for trial in reading.trials):
        why = "it crashed throughout"
    else:
        return True
    skipped.append(SkippedRun(run.id, run.name, why))
    return False


def _no_tagged_run(policy: Policy) -> Blocked:
    return Blocked(
        f"The suite has runs, but none is tagged {', '.join(policy.run_tags)}.",
        "Give the runs those tags, or correct run_tags in the policy.",
    )


def _too_few_runs(policy: Policy) -> Blocked:
    tagged = f" tagged {', '.join(policy.run_tags)}" if policy.run_tags else ""
    return NothingToVerify(f"The suite has fewer than two runs{tagged}.", RUN_THE_SUITE)
