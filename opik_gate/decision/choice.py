"""Which two runs to compare. Every command asks `choose_runs`."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

from msgspec import Struct

from opik_gate.decision.reruns import doubts_after_new_version, is_retry
from opik_gate.decision.runs import Reading, Run
from opik_gate.errors import Blocked, NothingToVerify
from opik_gate.policy.model import Policy
from opik_gate.verifying.result import SkippedRun

Read = Callable[[Run], Reading]

FLAKY_HISTORY_RUNS = 5
RUN_THE_SUITE = "Run the suite with `opik.run_tests`, then verify again."
FIX_THE_JUDGE = "Set the judge provider's API key and run the suite again."
_JUDGE_FAILED = "its judge failed: there are outputs but no valid result"


class Standing(Struct, frozen=True):
    """The baseline that the nightly holds a suite to."""

    run_id: str
    why: str
    accepted: bool = False
    compared_with: str | None = None  # the run it passed against, for a night with no new run


class Wanted(Struct, frozen=True):
    """What the caller fixed. The rest is chosen."""

    baseline: Run | None = None
    candidate: Run | None = None
    standing: Standing | None = None


class Choice(Struct, frozen=True):
    baseline: Run
    candidate: Run
    older_runs: list[Run] = []  # of the baseline's code: evidence of flakiness
    skipped: list[SkippedRun] = []
    doubts: list[str] = []
    standing: Standing | None = None


def eligible(runs: Sequence[Run], policy: Policy) -> list[Run]:
    """The runs that may be chosen automatically, newest first."""
    usable = (
        run
        for run in runs
        if run.regular and run.status != "cancelled" and run.tags.issuperset(policy.run_tags)
    )
    return sorted(usable, key=lambda run: run.order, reverse=True)


def likely_pair(runs: Sequence[Run], wanted: Wanted, policy: Policy) -> list[Run]:
    """The runs that `choose_runs` takes if it passes over none, so they can be read together."""
    pool = eligible(runs, policy)
    if not (candidate := wanted.candidate or next(iter(pool), None)):
        return []
    if wanted.baseline:
        return [candidate, wanted.baseline]
    if standing := wanted.standing:
        same = candidate.id == standing.run_id
        baseline_id = standing.compared_with if same else standing.run_id
        return [candidate, *(run for run in runs if run.id == baseline_id)]
    older = _older(pool, candidate)
    return [candidate, *[r for r in older if not is_retry(r, candidate, older, policy)][:1]]


def choose_runs(
    runs: Sequence[Run], wanted: Wanted, policy: Policy, read: Read, now: datetime
) -> Choice:
    pool = eligible(runs, policy)
    if len(pool) < 2 and not (wanted.candidate or (wanted.standing and pool)):
        tagged = f" tagged {', '.join(policy.run_tags)}" if policy.run_tags else ""
        # A suite that had a baseline must not drop quietly out of the nightly.
        kind = Blocked if wanted.standing else NothingToVerify
        raise kind(f"The suite has fewer than two runs{tagged}.", RUN_THE_SUITE)

    skipped: list[SkippedRun] = []
    candidate = wanted.candidate or _newest_judged(pool, read, skipped)
    doubts = [
        f"The newer run {run.name} was passed over because its judge failed, "
        "so this verdict is not about the newest code."
        for run in skipped
    ]
    if wanted.candidate and _unjudgeable(read(candidate)):
        raise judge_failure(candidate)
    _check_age(candidate, policy, now)

    older = _older(pool, candidate)
    if wanted.baseline:
        baseline = wanted.baseline
    elif wanted.standing:
        baseline = _standing_run(runs, wanted, candidate, policy, bool(skipped))
    else:
        baseline = _run_before(candidate, older, policy, read, skipped)
        doubts += doubts_after_new_version(baseline, candidate, older)
    if read(baseline).judge_failed:
        raise judge_failure(baseline)

    same_code = [
        r for r in _older(pool, baseline) if r.same_code(baseline) and r.id != candidate.id
    ]
    history = same_code[:FLAKY_HISTORY_RUNS]
    return Choice(baseline, candidate, history, skipped, doubts, wanted.standing)


def judge_failure(run: Run) -> Blocked:
    return Blocked(f"The run {run.label} cannot be used: {_JUDGE_FAILED}.", FIX_THE_JUDGE)


def accept_step(run: Run) -> str:
    return f'take this run as the baseline: `opik-gate accept {run.id} --reason "..."`'


def _older(pool: Sequence[Run], than: Run) -> list[Run]:
    return [run for run in pool if run.order < than.order]


def _unjudgeable(candidate: Reading) -> bool:
    """Crashes need no judge, so a candidate that has them still gets a verdict."""
    return candidate.judge_failed and not candidate.crashed


def _newest_judged(pool: Sequence[Run], read: Read, skipped: list[SkippedRun]) -> Run:
    for run in pool:
        if not _unjudgeable(read(run)):
            return run
        skipped.append(SkippedRun(run.id, run.name, _JUDGE_FAILED))
    raise judge_failure(pool[0])


def _check_age(candidate: Run, policy: Policy, now: datetime) -> None:
    hours = (now - candidate.created_at) / timedelta(hours=1)
    if policy.max_run_age_hours is not None and hours > policy.max_run_age_hours:
        raise Blocked(
            f"The candidate {candidate.label} is {hours:.1f} hours old, "
            f"and max_run_age_hours is {policy.max_run_age_hours:g}.",
            "Restart the job that runs this suite.",
        )


def _standing_run(
    runs: Sequence[Run], wanted: Wanted, candidate: Run, policy: Policy, judge_failed: bool
) -> Run:
    assert wanted.standing
    standing, by_id = wanted.standing, {run.id: run for run in runs}
    baseline = by_id.get(standing.run_id)
    newer = baseline and baseline.order > candidate.order and not wanted.candidate
    if baseline and (baseline.id == candidate.id or (newer and standing.accepted)):
        # Nothing has run since it, so the last pair is evaluated again if there still is one.
        if not standing.accepted and standing.compared_with in by_id:
            return by_id[standing.compared_with]
        if judge_failed:
            raise Blocked("The judge failed in every run since the baseline.", FIX_THE_JUDGE)
        how = "was accepted" if standing.accepted else "is the standing baseline"
        raise NothingToVerify(f"The newest run, {baseline.name}, {how}.", RUN_THE_SUITE)
    if baseline is None:
        cause = "The standing baseline was deleted."
    elif not (standing.accepted or eligible([baseline], policy)):
        cause = f"The standing baseline {baseline.label} is cancelled or lacks the run_tags."
    else:
        return baseline
    raise Blocked(cause, f"If its results are as they should be, {accept_step(candidate)}.")


def _run_before(
    candidate: Run, older: Sequence[Run], policy: Policy, read: Read, skipped: list[SkippedRun]
) -> Run:
    for run in older:
        if is_retry(run, candidate, older, policy):
            why = "it is a rerun of the candidate's own code"
        elif (reading := read(run)).judge_failed:
            why = _JUDGE_FAILED
        elif lacking := (reading.not_run | reading.short_of_trials) & read(candidate).items.keys():
            why = f"it lacks {len(lacking)} of the candidate's items"
        else:
            return run
        skipped.append(SkippedRun(run.id, run.name, why))
    passed_over = "".join(f" {run.name} was passed over: {run.why}." for run in skipped[:3])
    judge = any(run.why == _JUDGE_FAILED for run in skipped)
    raise Blocked(
        f"The suite has fewer than two usable runs.{passed_over}",
        FIX_THE_JUDGE if judge else RUN_THE_SUITE,
    )
