"""The candidate's items as they count, with their standings and their last passes."""

from collections.abc import Sequence, Set

from msgspec.structs import replace

from opik_gate.decision import standings as fold
from opik_gate.decision.baseline import ChosenRuns
from opik_gate.decision.history import History
from opik_gate.decision.items import Reading
from opik_gate.decision.reliability import count_trials
from opik_gate.decision.retries import failures_in_reruns, without_retried_passes
from opik_gate.decision.runs import Run
from opik_gate.decision.table import Items, LastPass
from opik_gate.loading import past
from opik_gate.loading.checkpoint import Checkpoint, Folded, checkpoint_of, digest_of
from opik_gate.loading.comparability import different_judges, edits_since
from opik_gate.loading.source import Source
from opik_gate.policy.model import Policy

FLAKINESS_RUNS = 5


def runs_to_read_whole(choice: ChosenRuns, policy: Policy, source: Source) -> list[Run]:
    _, to_fold = past.since_checkpoint(choice.history, choice.candidate, policy)
    return [
        choice.baseline,
        choice.candidate,
        *past.last_of_each_version(to_fold, choice.candidate),
        *past.worth_reading_whole(choice.history, choice.candidate, source),
    ]


def load_items(
    choice: ChosenRuns, policy: Policy, source: Source, forgiving: bool = True
) -> tuple[Items, past.Rows]:
    """A new acceptance takes the last one's place, so it lists what that was `forgiving` too."""
    history = choice.history
    baseline, as_run, *others = source.read(runs_to_read_whole(choice, policy, source))
    tags = _tags(as_run, baseline, choice, source)
    safety = {id_ for id_, some in tags.items() if policy.is_safety(some)}
    last_accepted = history.accepted if forgiving else None
    doubted = _safety_items_to_doubt(as_run, safety, last_accepted)
    reruns = _reruns(history.reruns, doubted, as_run.run, source)
    in_reruns = failures_in_reruns(as_run, doubted, reruns, last_accepted)
    candidate = without_retried_passes(as_run, safety, in_reruns, policy)
    not_passing = as_run.not_run | {i for i, item in candidate.items.items() if not item.passed}

    checkpoint, runs = past.since_checkpoint(history, as_run.run, policy, not_passing)
    others += source.read(past.last_of_each_version(runs, as_run.run))
    rows = past.Rows([baseline, *others], as_run.run, source)
    whole = rows.of(runs)
    rows.read(runs, past.safety_items_changed([*whole, as_run], policy, source))
    known = {id_: one for id_, one in checkpoint.standings.items() if one}
    at_issue = _at_issue(candidate, whole, known)
    later = {run.id for run in history.since_branching}
    rows.read_back_to_a_pass([run for run in runs if run.id not in later], at_issue)
    rows.read(history.since_branching, at_issue)

    # No row shows a safety tag that an item was given after its run, but that run's verdict does.
    tagged = [id_ for id_, is_safety in checkpoint.failed.items() if is_safety and runs]
    known |= {id_: replace(known.get(id_, fold.Standing()), safety=True) for id_ in tagged}
    standings = on_main = fold.fold(known, rows.of(runs), policy, history)
    if later:  # only an item that the branch fails is excused for lacking main's later fixes
        on_main = fold.fold(known, rows.of(runs), policy, replace(history, since_branching=[]))
        standings = {i: one for i, one in standings.items() if i in not_passing}
        standings |= {i: one for i, one in on_main.items() if i not in not_passing}
    count = count_trials(checkpoint.trial_count, whole)
    safety |= {i for i, one in standings.items() if one.safety and i in not_passing}
    settled = not (later or history.as_given or any(r.status == "running" for r in history.runs))
    ours = Checkpoint(
        folded=Folded.of(history.runs, policy) if settled else None,
        standings=dict.fromkeys(not_passing) | _not_simply_passing(standings, candidate),
        trial_count=count,
        failed={id_: id_ in safety for id_ in _may_have_failed(as_run)},
        never_failed_in_reruns=digest_of(doubted.difference(*map(_may_have_failed, reruns))),
    )
    if own := history.own_acceptance:
        accepted = candidate if own.id == as_run.run.id else source.read([own])[0]
        accepted = replace(accepted, run=own)
        standings, on_main = (fold.accept(one, accepted, policy) for one in (standings, on_main))
        count = count_trials(count, [accepted])
    edits = _own_safety_edits(choice, as_run, policy, source)
    items = Items(
        candidate=candidate,
        failed_in_reruns=in_reruns,
        tags=tags,
        standings=standings,
        safety=safety,
        safety_edits=edits | fold.safety_edits(on_main, as_run, policy),
        trial_count=count,
        checkpoint=ours.as_text(),
    )
    return items, rows


def last_passes(
    choice: ChosenRuns, items: Items, rows: past.Rows, judge: str | None, source: Source
) -> dict[str, LastPass]:
    passed_in: dict[str, set[str]] = {}
    for id_, item in items.candidate.items.items():
        if item.failing and (standing := items.standings.get(id_)):
            passed_in.setdefault(standing.last_passed, set()).add(id_)
    runs = choice.history.runs
    tries = {
        run.id: [*[one for one in runs[:n] if one.same_code(run)][-FLAKINESS_RUNS:], run]
        for n, run in enumerate(runs)
        if run.id in passed_in
    }
    wanted = {run.id: run for some in tries.values() for run in some}
    rows.read(wanted.values(), {id_ for run_id in tries for id_ in passed_in[run_id]})

    found = {}
    for run_id, some in tries.items():
        before = rows.of(some[:-1])
        for reading in rows.of(some[-1:]):
            passes = {i: reading.items[i] for i in sorted(passed_in[run_id] & reading.items.keys())}
            other = bool(passes) and run_id != choice.baseline.id
            other = other and different_judges(source.judge_model(Reading(some[-1], passes)), judge)
            for id_, item in passes.items():
                earlier = [one.items[id_] for one in before if id_ in one.items]
                found[id_] = LastPass(reading.run, item, earlier, other)
    return found


def _at_issue(candidate: Reading, earlier: Sequence[Reading], known: fold.Standings) -> set[str]:
    """The items whose standing can bear on this verdict, or on one that starts from it."""
    fine = {i for i, item in candidate.items.items() if item.passed or item.runs_without_assertions}
    found = set(candidate.not_run) | (candidate.items.keys() - fine)
    found |= {id_ for id_, standing in known.items() if standing.failure}
    for reading in earlier:
        removed = reading.items.keys() - candidate.items.keys()
        changed = removed | set(edits_since(reading, candidate) if reading is earlier[-1] else ())
        found |= {id_ for id_ in changed if not reading.items[id_].passed}
    return found


def _may_have_failed(reading: Reading) -> set[str]:
    """A judge's result can still arrive for a trial that is unjudged."""
    items = reading.items.items()
    return {
        i for i, one in items if one.ways_of_failing or (one.assertions and one.count("unjudged"))
    }


def _not_simply_passing(standings: fold.Standings, candidate: Reading) -> dict[str, fold.Standing]:
    """Folding the candidate's own rows restores the others."""
    passing = {id_ for id_, item in candidate.items.items() if item.passed}
    kept = standings.items()
    return {i: one for i, one in kept if i not in passing or one.failure or one.edit_to_review}


def _tags(
    candidate: Reading, baseline: Reading, choice: ChosenRuns, source: Source
) -> dict[str, frozenset[str]]:
    """From either run or from today's suite: tagging protects at once, and untagging does not."""
    matter = choice.history.reruns or any(trial.outcome != "passed" for trial in candidate.trials)
    today = source.tags_since(candidate.run) if matter else {}
    return {
        id_: item.tags.union(today.get(id_, ()), baseline.items.get(id_, item).tags)
        for id_, item in candidate.items.items()
    }


def _safety_items_to_doubt(candidate: Reading, safety: Set[str], accepted: Run | None) -> set[str]:
    """Those that pass, though a run of the same code may have failed them."""
    passing = {id_ for id_ in safety if candidate.items[id_].passed}
    if accepted and accepted.acceptance and accepted.same_code(candidate.run):
        forgiven = accepted.acceptance.safety_items
        return set() if forgiven is None else passing - forgiven
    return passing


def _reruns(reruns: list[Run], item_ids: Set[str], candidate: Run, source: Source) -> list[Reading]:
    """Recorded verdicts spare reading those in which none of these items failed."""
    to_read, vouched_for, asked = [], False, digest_of(item_ids)
    for run in reversed([*reruns, candidate] if item_ids else []):
        checkpoint = checkpoint_of(run)
        suspect = not item_ids.isdisjoint(checkpoint.failed) if checkpoint else not vouched_for
        vouched_for |= bool(checkpoint and checkpoint.never_failed_in_reruns == asked)
        to_read += [run] if suspect and run is not candidate else []
    return source.read_items(to_read[::-1], item_ids, candidate) if to_read else []


def _own_safety_edits(
    choice: ChosenRuns, candidate: Reading, policy: Policy, source: Source
) -> dict[str, str]:
    """A branch has no history, but editing away the safety item that it failed is no fix."""
    own: Sequence[Run] = [run for run in choice.history.own if run.order > choice.baseline.order]
    runs = [r for r in past.last_of_each_version(own, candidate.run) if _may_be_unsafe(r)]
    if not runs or choice.history.own_acceptance:
        return {}
    return fold.safety_edits(fold.fold({}, source.read(runs), policy, History()), candidate, policy)


def _may_be_unsafe(run: Run) -> bool:
    checkpoint = checkpoint_of(run)
    return checkpoint is None or any(checkpoint.failed.values())
