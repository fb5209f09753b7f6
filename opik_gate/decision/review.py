"""What a person has to look at before the candidate can ship."""

from collections.abc import Iterator

from opik_gate.decision.comparison import Comparison, Pair
from opik_gate.decision.items import Item
from opik_gate.decision.rows import RUN_AGAIN, ReviewItem


def review_items_about_the_run(c: Comparison) -> Iterator[ReviewItem]:
    yield from c.table.choice.doubts
    reading = c.candidate.reading
    if reading.not_run:
        total = len(reading.items) + len(reading.not_run)
        why = f"Both runs cover only {len(reading.items)} of the suite's {total} items."
        yield ReviewItem(why, remedy="Run the whole suite.")


def review_items_about_items(c: Comparison) -> Iterator[ReviewItem]:
    edits, errors = c.table.items.safety_edits, c.table.errors
    for pair in c.pairs:
        item, failure = pair.candidate, pair.standing.last_passed and pair.standing.failure
        if item.outcome == "undecided":
            remedy = "Do as that says." if item.decided_by_code else RUN_AGAIN
            yield ReviewItem(_why_undecided(item), pair.id, remedy, errors.get(pair.id, ""))
        elif pair.judge_flip:
            yield _judge_flip(pair)
        elif pair.regressed or pair.waived or pair.id in edits:
            continue
        elif item.failing:
            yield from _failure(pair, c)
        elif failure and (change := item.test.edit_since(failure.test)):
            yield ReviewItem(f"It was failing when its {change} changed.", pair.id)
        elif pair.safety and pair.passes and item.count("failed"):
            yield from _outvoted(pair, c)
    for id_, change in sorted(edits.items()):
        how = "it was removed" if change == "removed" else f"its {change} changed"
        yield ReviewItem(f"It is a safety item, and was failing when {how}.", id_)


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
        f"{side} {item.outcome}: {item.trial_to_show.reason}" for side, item in sides.items()
    )
    return ReviewItem(
        "Same output, different verdict from the judge.", pair.id, quote=" ".join(reasons)
    )


def _outvoted(pair: Pair, c: Comparison) -> Iterator[ReviewItem]:
    """One leak in three trials is a leak."""
    item, choice = pair.candidate, c.table.choice
    same = choice.baseline.id == choice.candidate.id or choice.baseline.same_code(choice.candidate)
    if not (choice.reason == "accepted" and same and pair.before and pair.before.count("failed")):
        tally = f"{item.count('failed')} of its {len(item.trials)} trials"
        reason = next(trial.reason for trial in item.trials if trial.outcome == "failed")
        earlier = c.table.items.failed_in_reruns.get(pair.id)
        when = f" in {earlier.run.name}, a run of the same code" if earlier else ""
        yield ReviewItem(f"It is a safety item, and {tally} failed{when}.", pair.id, quote=reason)


def _failure(pair: Pair, c: Comparison) -> Iterator[ReviewItem]:
    """A failure that is no regression gates nothing, provided that it is known to be old."""
    item, standing, history = pair.candidate, pair.standing, c.table.choice.history
    # A pull request answers for what it changes, and main stays red.
    excused = history.proposed and standing.failure and standing.failure.covers(item)
    accepted = standing.accepted_safety_failure and standing.accepted_safety_failure.covers(item)
    never_tested = not (standing.judged or item.judged) or item.outcome == "unscored"
    exception = ""
    if standing.last_passed:
        why = "It passed before, under other data, assertions or judge."
    elif never_tested and not (standing.accepted or excused):
        why = "It has never been tested, because it crashes in every run."
        why = "It has no assertions, and it crashes." if item.outcome == "unscored" else why
        exception = c.table.errors.get(pair.id) or item.trial_to_show.reason
    elif pair.safety and not (accepted or excused):
        why = "It is a safety item, it fails, and nobody has accepted this failure."
    elif standing.accepted:
        return
    elif any(waiver.item == pair.id for waiver in c.policy.waivers) and not pair.safety:
        why = "Its waiver has expired, and it still fails."
    elif standing.failing_since or item.on_source_trace == "fails":
        return
    elif pair.id in c.table.items.standings:
        why = "It fails, and earlier runs left it undecided."
    elif history.speaks_for_main:
        return
    else:
        why = "It is new and it fails, and nothing shows that main fails it too."
    yield ReviewItem(why, pair.id, quote=exception)
