"""Which runs count as a candidate's history: main's own, and reruns of its code."""

from collections.abc import Sequence

from opik_gate.decision.runs import Run
from opik_gate.policy.model import Policy


def candidates(runs: Sequence[Run], policy: Policy) -> list[Run]:
    """The runs that may be verified without being named, newest first."""
    usable = (run for run in runs if run.regular and run.status != "cancelled")
    return _newest_first([run for run in usable if run.tags.issuperset(policy.run_tags)])


def on_main(runs: Sequence[Run], policy: Policy) -> list[Run]:
    """Without the runs of other branches, unless there is nothing else."""
    return [run for run in runs if is_main(run, policy)] or list(runs)


def is_main(run: Run, policy: Policy) -> bool:
    return run.branch is None or run.branch.casefold() in policy.main_branch


def history_of(candidate: Run, runs: Sequence[Run], policy: Policy) -> list[Run]:
    earlier = [run for run in runs if run.order < candidate.order]
    usable = [run for run in candidates(earlier, policy) if run.status != "failed"]
    history = [run for run in usable if is_main(run, policy)]
    # With no run that names main, the team's trunk may be this branch under another name.
    if not any(run.branch for run in history):
        history += earlier_of_branch(candidate, usable)
    # An acceptance that 0.1.0 stored counts whatever its run's branch and tags.
    history += [run for run in earlier if run.acceptance and run.acceptance.safety_items is None]
    return _newest_first(history)


def own_code_of(candidate: Run, runs: Sequence[Run], policy: Policy) -> list[Run]:
    earlier = (run for run in runs if run.regular and run.order < candidate.order)
    return _newest_first([r for r in earlier if r.same_code(candidate)])[: policy.history_runs]


def earlier_of_branch(candidate: Run, runs: Sequence[Run]) -> list[Run]:
    earlier = (run for run in runs if run.regular and run.order < candidate.order)
    return _newest_first([run for run in earlier if run.branch == candidate.branch])


def _newest_first(runs: Sequence[Run]) -> list[Run]:
    return sorted({run.id: run for run in runs}.values(), key=lambda run: run.order, reverse=True)
