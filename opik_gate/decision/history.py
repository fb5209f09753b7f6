"""Which runs count as a candidate's history: main's own, and reruns of its code."""

from collections.abc import Sequence

from opik_gate.decision.runs import DETACHED, Run
from opik_gate.policy.model import Policy


def candidates(runs: Sequence[Run], policy: Policy) -> list[Run]:
    """The runs that may be verified without being named, newest first."""
    usable = (run for run in runs if run.regular and run.status != "cancelled")
    return _newest_first([run for run in usable if run.tags.issuperset(policy.run_tags)])


def on_main(runs: Sequence[Run], policy: Policy) -> list[Run]:
    """The runs that speak for main or, if there are none, all of them."""
    return _of_main(runs, policy) or list(runs)


def is_main(run: Run, policy: Policy) -> bool:
    return run.branch is None or run.branch.casefold() in policy.main_branch


def history_of(candidate: Run, runs: Sequence[Run], policy: Policy) -> list[Run]:
    earlier = [run for run in runs if run.order < candidate.order]
    usable = [run for run in candidates(earlier, policy) if run.status != "failed"]
    history = _of_main(usable, policy)
    if candidate.modified and is_main(candidate, policy):  # it follows its own earlier tries
        history += [run for run in usable if is_main(run, policy)]
    # With no run that names main, the team's trunk may be this branch under another name.
    if not any(run.branch for run in history):
        history += earlier_of_branch(candidate, usable)
    # An acceptance that 0.1.0 stored counts whatever its run's branch and tags.
    history += [run for run in earlier if run.acceptance and run.acceptance.safety_items is None]
    return _newest_first(history)


def newer_but_cancelled(candidate: Run, runs: Sequence[Run], policy: Policy) -> Run | None:
    """A newer run of main, of a commit that has no finished one."""
    finished = {None, *(run.commit for run in _of_main(candidates(runs, policy), policy))}
    newer = (run for run in _since(candidate, runs, policy) if is_main(run, policy))
    cancelled = (run for run in newer if run.status == "cancelled" and not run.modified)
    return next((run for run in cancelled if run.commit not in finished), None)


def newer_left_out(candidate: Run, runs: Sequence[Run], policy: Policy) -> list[Run]:
    """Runs that their maker may well have meant for main."""
    newer = _since(candidate, candidates(runs, policy), policy)
    return [r for r in newer if r.branch == DETACHED or (r.modified and is_main(r, policy))]


def possible_trunk(candidate: Run, runs: Sequence[Run], policy: Policy) -> str | None:
    """A newer run's branch, if the candidate counts as main's only because it names none."""
    if any(run.branch and is_main(run, policy) for run in runs):
        return None
    others = (run.branch for run in _since(candidate, runs, policy) if not is_main(run, policy))
    named_by_the_team = "main_branch" in policy.model_fields_set
    return next((one for one in others if one == DETACHED or not named_by_the_team), None)


def _of_main(runs: Sequence[Run], policy: Policy) -> list[Run]:
    """Uncommitted work counts only until main's first committed run, so that a first try works."""
    of_main = [run for run in runs if is_main(run, policy)]
    first = min((run.order for run in of_main if run.branch and not run.modified), default=None)
    return [run for run in of_main if not (run.modified and first and run.order > first)]


def _since(candidate: Run, runs: Sequence[Run], policy: Policy) -> list[Run]:
    later = (run for run in runs if run.regular and run.order > candidate.order)
    return _newest_first([run for run in later if run.tags.issuperset(policy.run_tags)])


def own_code_of(candidate: Run, runs: Sequence[Run], policy: Policy) -> list[Run]:
    earlier = (run for run in runs if run.regular and run.order < candidate.order)
    return _newest_first([r for r in earlier if r.same_code(candidate)])[: policy.history_runs]


def earlier_of_branch(candidate: Run, runs: Sequence[Run]) -> list[Run]:
    earlier = (run for run in runs if run.regular and run.order < candidate.order)
    return _newest_first([run for run in earlier if run.branch == candidate.branch])


def _newest_first(runs: Sequence[Run]) -> list[Run]:
    return sorted({run.id: run for run in runs}.values(), key=lambda run: run.order, reverse=True)
