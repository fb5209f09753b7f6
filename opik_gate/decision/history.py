"""Which runs are main's, and which of them are a candidate's history."""

from collections.abc import Iterator, Sequence
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from opik_gate.decision.rows import ReviewItem
from opik_gate.decision.runs import DETACHED, Commit, Run
from opik_gate.policy.model import Policy


class History(Struct, frozen=True):
    """Every list is oldest first."""

    runs: list[Run] = []  # main's, up to where the candidate's branch left it
    since_branching: list[Run] = []  # and after that
    reruns: list[Run] = []  # of the candidate's code, on any branch
    own: list[Run] = []  # of its code or its branch, and not main's
    own_acceptance: Run | None = None  # the candidate, or a run of its code outside main
    speaks_for_main: bool = True
    proposed: bool = False  # it is a branch's change to main, and no commit of main's own
    as_given: bool = False  # two runs were named, and the baseline is all there is
    maybe_mains: frozenset[str] = frozenset()  # of `runs`: its branch's, if main's name no branch

    @property
    def accepted(self) -> Run | None:
        return self.own_acceptance or next((r for r in self.runs[::-1] if r.acceptance), None)

    @property
    def since_accepted(self) -> list[Run]:
        """Newest first, down to main's accepted run."""
        start = max((n for n, run in enumerate(self.runs) if run.acceptance), default=0)
        return self.runs[start:][::-1]


def candidates(runs: Sequence[Run], policy: Policy) -> list[Run]:
    """The runs that may be verified without being named, newest first."""
    return [run for run in _eligible(runs, policy)[::-1] if run.status != "cancelled"]


def on_main(runs: Sequence[Run], policy: Policy, variant: str = "") -> list[Run]:
    """Those of them that speak for main or, if there are none, all of them."""
    runs = [run for run in runs if run.origin.variant == variant]
    return candidates(_of_main(runs, policy), policy) or candidates(runs, policy)


def is_main(run: Run, policy: Policy) -> bool:
    return run.branch is None or run.branch.casefold() in policy.main_branch


def history_of(candidate: Run, runs: Sequence[Run], policy: Policy) -> History:
    alike = (run for run in runs if run.origin.variant == candidate.origin.variant)
    earlier = _oldest_first([run for run in alike if run.regular and run.order < candidate.order])
    of_branch = [run for run in earlier if run.branch == candidate.branch]
    reruns = [run for run in earlier if run.same_code(candidate)]

    main = _of_main([*earlier, candidate], policy)
    usable = [run for run in main if _usable(run)]
    speaks = not usable or any(run is candidate for run in main)
    # If no run of main names a branch, the trunk may be this branch by another name.
    stand_ins = [] if any(run.branch for run in usable) else _eligible(of_branch, policy)
    unsure = frozenset(run.id for run in stand_ins if not speaks)
    main += stand_ins + [r for r in earlier if r.acceptance and r.acceptance.on_any_branch]
    main = _oldest_first([run for run in main if _usable(run) and run is not candidate])
    *main, itself = _with_acceptances_that_count([*main, candidate])

    own = _oldest_first(reruns + ([] if is_main(candidate, policy) else of_branch))
    in_main = {run.id for run in main} - unsure
    accepted = [run for run in ([itself] if speaks else [*reruns, candidate]) if run.acceptance]
    left = len(main) if speaks else _branch_point(candidate, main, policy)
    return History(
        runs=main[:left],
        since_branching=main[left:],
        reruns=reruns,
        own=[run for run in own if run.id not in in_main],
        own_acceptance=accepted[-1] if accepted else None,
        speaks_for_main=speaks,
        proposed=not speaks and _proposed(candidate, usable, policy),
        maybe_mains=unsure,
    )


def newer_left_out(candidate: Run, runs: Sequence[Run], policy: Policy) -> int:
    """Runs that their maker may well have meant for main."""
    of_main = {run.id for run in on_main(runs, policy)}
    newer = (r for r in candidates(runs, policy) if r.order > candidate.order)
    return sum(
        run.id not in of_main and (run.branch == DETACHED or is_main(run, policy)) for run in newer
    )


def doubts_about_main(candidate: Run, runs: Sequence[Run], policy: Policy) -> Iterator[ReviewItem]:
    """Signs that the candidate is not main as it is now."""
    main, eligible = _of_main(runs, policy), _eligible(runs, policy)
    finished = {run.commit for run in main if run.status != "cancelled"} - {None}
    newer = [run for run in main if run.order > candidate.order and run.status == "cancelled"]
    # A flow cancels a run that hangs, so that counts even if the commit once finished.
    if stopped := [run for run in newer if run.origin.flow_run or run.commit not in finished]:
        why = f"The newer run {stopped[-1].name} was cancelled or died"
        remedy = "Run the suite on main."
        yield ReviewItem(f"{why}, so this verdict is not about the newest code.", remedy=remedy)
    last = max([candidate, *filter(_usable, main)], key=lambda run: run.order)
    if last.id != candidate.id and last.verdict and last.verdict.status == "hold":
        why = f"Main's newer run {last.name} was held, so this verdict is out of date."
        yield ReviewItem(why, remedy="Run the suite on main.")
    if any(run.branch for run in main):
        return
    others = [run for run in eligible if run.branch not in (None, candidate.branch)]
    if candidate.branch is None:
        named = "main_branch" in policy.model_fields_set
        others = [r for r in others if r.order > candidate.order]
        others = [r for r in others if r.branch == DETACHED or not named]
    if others:
        why = f"No run names main_branch, and the runs of {others[-1].branch} may be the real main."
        remedy = "Set main_branch in the policy, or run the suite on main."
        if others[-1].branch == DETACHED:
            remedy = "Run the suite on main with --config git_branch=main."
        yield ReviewItem(why, remedy=remedy)


def doubts_about_trunk(candidate: Run, runs: Sequence[Run], policy: Policy) -> Iterator[ReviewItem]:
    """With no run of main, a branch is its own history, though another may be the trunk."""
    usable = [run for run in candidates(runs, policy) if run.order <= candidate.order]
    no_main = not any(is_main(run, policy) for run in (candidate, *usable))
    if no_main and usable and (first := usable[-1].branch) != candidate.branch:
        why = "No run is of main_branch, so this branch was compared with itself"
        remedy = "Set main_branch in the policy, or run the suite on main."
        yield ReviewItem(f"{why}, not with {first}.", remedy=remedy)


def _proposed(candidate: Run, main: Sequence[Run], policy: Policy) -> bool:
    """A release's tag, or an old job run again, is main's code under another name."""
    if is_main(candidate, policy) or candidate.branch == DETACHED:
        return False
    left = candidate.origin.left_main
    mains_commits = {run.commit for run in main if run.commit} | ({left.sha} if left else set())
    return candidate.modified or candidate.commit not in mains_commits


def _of_main(runs: Sequence[Run], policy: Policy) -> list[Run]:
    """Uncommitted work counts only until main's first committed run, so that a first try works."""
    named = [run for run in _eligible(runs, policy) if is_main(run, policy)]
    places, tips, main, committed = _places(named), dict[str | None, _Place](), [], False
    for run in named:
        place = places.get(run.commit)
        if (run.modified and committed) or (place and place < tips.get(run.branch, place)):
            continue
        committed |= not run.modified
        tips |= {run.branch: place} if place else {}
        main.append(run)
    return main


_Place = tuple[float, float]


def _places(runs: Sequence[Run]) -> dict[str | None, _Place]:
    """Commits in order: by time, which is no later than their first run's, and then as they ran."""
    places: dict[str | None, _Place] = {}
    for number, run in enumerate(runs):
        if run.origin.committed_at:
            time = min(run.origin.committed_at, run.created_at.timestamp())
            places.setdefault(run.commit, (time, number))
    return places


def _branch_point(candidate: Run, main: list[Run], policy: Policy) -> int:
    """How many of main's runs the candidate's code follows. All, if git could not tell."""
    origin, places = candidate.origin, _places(main)
    base = origin.left_main
    if not base and is_main(candidate, policy) and origin.committed_at:
        base = Commit(candidate.commit or "", origin.committed_at)
    if not base:
        return len(main)
    left = places.get(base.sha, (base.time, inf))
    count = next((n for n, run in enumerate(main) if places.get(run.commit, left) > left), None)
    comparable = (run.comparable(candidate, policy) and run.judged_items for run in main[:count])
    return count if count and any(comparable) else len(main)


def _with_acceptances_that_count(runs: list[Run]) -> list[Run]:
    """Accepting an older run takes back the acceptances that later runs had by then."""
    kept, latest = [], None
    for run in runs:
        if run.acceptance and latest and run.acceptance.at < latest:
            run = replace(run, acceptance=None)
        latest = run.acceptance.at if run.acceptance else latest
        kept.append(run)
    return kept


def _usable(run: Run) -> bool:
    return run.status not in ("cancelled", "failed")


def _eligible(runs: Sequence[Run], policy: Policy) -> list[Run]:
    return _oldest_first([r for r in runs if r.regular and r.tags.issuperset(policy.run_tags)])


def _oldest_first(runs: Sequence[Run]) -> list[Run]:
    return sorted({run.id: run for run in runs}.values(), key=lambda run: run.order)
