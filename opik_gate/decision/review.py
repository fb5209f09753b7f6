"""What a person has to look at before the candidate can ship."""

from collections.abc import Iterator

from opik_gate.decision.comparability import FIX_THE_JUDGE, Edit
from opik_gate.decision.comparison import Comparison, Pair
from opik_gate.decision.forgiveness import forgives_safety_failure
from opik_gate.decision.history import is_main
from opik_gate.decision.items import Item
from opik_gate.decision.rows import RUN_AGAIN, ReviewItem
from opik_gate.decision.runs import DETACHED
from opik_gate.wording import counted


def review_items_about_the_run(c: Comparison) -> Iterator[ReviewItem]:
    for run in c.evidence.choice.newer_unjudged:
        why = f"The newer run {run.name} was passed over because its judge failed"
        yield ReviewItem(
            f"{why}, so this verdict is not about the newest code.", remedy=FIX_THE_JUDGE
        )
    if cancelled := c.evidence.choice.newer_cancelled:
        why = f"The newer run {cancelled.name} was cancelled"
        yield ReviewItem(
            f"{why}, so this verdict is not about the newest code.", remedy="Run the suite on main."
        )
    if branch := c.evidence.choice.possible_trunk:
        why = f"This run names no branch, and a newer one, of {branch}, may be the real main."
        if branch == DETACHED:
            yield ReviewItem(why, remedy="Run the suite on main with --config git_branch=main.")
        else:
            yield ReviewItem(why, remedy="Set main_branch in the policy.")
    if trunk := c.evidence.choice.likely_main:
        why = (
            f"No run is of main_branch, so this branch was compared with itself, not with {trunk}."
        )
        yield ReviewItem(why, remedy="Set main_branch in the policy, or run the suite on main.")
    reading = c.candidate.reading
    if reading.not_run:
        total = len(reading.items) + len(reading.not_run)
        why = f"Both runs cover only {len(reading.items)} of the suite's {total} items."
        yield ReviewItem(why, remedy="Run the whole suite.")


def review_items_about_items(c: Comparison) -> Iterator[ReviewItem]:
    edits = c.evidence.edits
    for pair in c.pairs:
        if pair.candidate.outcome == "undecided":
            error = c.evidence.errors.get(pair.id, "")
            remedy = "Do as that says." if pair.candidate.decided_by_code else RUN_AGAIN
            yield ReviewItem(_why_undecided(pair.candidate), pair.id, remedy, error)
        elif pair.judge_flip:
            yield _judge_flip(pair)
        elif pair.regressed:
            continue
        elif pair.id in edits and (edits[pair.id].before.failing or pair.candidate.failing):
            yield _edit_while_failing(edits[pair.id], c)
        elif pair.candidate.failing and not pair.waived:
            yield from _crashes(pair, c) or _other_failure(pair, c)
        elif pair.safety and pair.passes and pair.candidate.count("failed"):
            yield from _outvoted(pair, c)
    for _, edit in sorted(edits.items()):
        if edit.change == "removed" and edit.before.failing:
            yield _edit_while_failing(edit, c)


def _why_undecided(item: Item) -> str:
    if item.decided_by_code:
        return "A check could not be decided in the candidate."
    if all(trial.traced for trial in item.trials):
        return "The judge left it undecided in the candidate."
    return "Its trace was deleted or never arrived, so whether it crashed is unknown."


def _judge_flip(pair: Pair) -> ReviewItem:
    assert pair.before
    sides = {"Before": pair.before, "Candidate": pair.candidate}
    reasons = (
        f"{side} {item.outcome}: {item.telling_trial.reason}" for side, item in sides.items()
    )
    return ReviewItem(
        "Same output, different verdict from the judge.", pair.id, quote=" ".join(reasons)
    )


def _outvoted(pair: Pair, c: Comparison) -> Iterator[ReviewItem]:
    """One leak in three trials is a leak."""
    item = pair.candidate
    if c.evidence.choice.accepted is not c.evidence.choice.candidate:
        tally = f"{item.count('failed')} of its {len(item.trials)} trials"
        reason = next(trial.reason for trial in item.trials if trial.outcome == "failed")
        earlier = c.evidence.failed_in_own_code.get(pair.id)
        when = f" in {earlier.run.name}, a run of the same code" if earlier else ""
        yield ReviewItem(f"It is a safety item, and {tally} failed{when}.", pair.id, quote=reason)


def _edit_while_failing(edit: Edit, c: Comparison) -> ReviewItem:
    change = "it was removed" if edit.change == "removed" else f"its {edit.change} changed"
    if not edit.before.failing:
        return ReviewItem(f"It fails since {change}.", edit.before.id)
    lasting = c.policy.is_safety(edit.before.tags)
    return ReviewItem(f"It was failing when {change}.", edit.before.id, lasting=lasting)


def _crashes(pair: Pair, c: Comparison) -> list[ReviewItem]:
    items = (pair.candidate, *(result.item for result in pair.past.earlier_results))
    if pair.past.accepted_as_failing or pair.past.last_pass:
        return []
    if pair.candidate.outcome == "unscored":
        why = "It has no assertions, and it crashes."
    elif any(item.count("passed") or item.count("failed") for item in items):
        return []
    else:
        why = "It has never been tested, because it crashes in every run."
    exception = c.evidence.errors.get(pair.id) or pair.candidate.telling_trial.reason
    return [ReviewItem(why, pair.id, quote=exception)]


def _other_failure(pair: Pair, c: Comparison) -> list[ReviewItem]:
    """A failure that is no regression gates nothing, provided that it is known to be old."""
    past, choice, proof = pair.past, c.evidence.choice, pair.candidate.on_source_trace
    if past.last_pass:
        why = (
            f"It last passed in {past.last_pass.run.label}, under other data, assertions or judge."
        )
    elif pair.safety and not forgives_safety_failure(
        choice.accepted, past.in_accepted, pair.candidate
    ):
        why = "It is a safety item, it fails, and nobody has accepted this failure."
    elif not past.complete:
        runs = counted(len(past.earlier_results), "earlier run")
        why = f"It has not passed in {runs}, but may have before. Fix it, waive it or accept it."
    elif past.accepted_as_failing:
        return []
    elif pair.before and not any(result.item.decided for result in past.earlier_results):
        why = "It fails, and the judge left it undecided in the baseline."
    elif any(waiver.item == pair.id for waiver in c.policy.waivers):
        why = "Its waiver has expired, and it still fails."
    elif not choice.history:  # two runs that were named are compared as given
        return []
    elif proof == "passes":
        why = "It fails, though the trace that it was captured from passes."
    elif proof != "fails" and _main_has_not_run_it(pair, c):
        why = "It is new and it fails, and nothing shows that main fails it too."
    else:
        return []
    return [ReviewItem(why, pair.id)]


def _main_has_not_run_it(pair: Pair, c: Comparison) -> bool:
    choice = c.evidence.choice
    having_it = (choice.candidate, *(result.run for result in pair.past.earlier_results))
    main_has_runs = any(is_main(run, c.policy) for run in choice.history)
    return main_has_runs and not any(is_main(run, c.policy) for run in having_it)
