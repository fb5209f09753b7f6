"""What a person has to look at before the candidate can ship."""

from collections.abc import Iterator

from opik_gate.decision.comparability import FIX_THE_JUDGE
from opik_gate.decision.comparison import Comparison, Pair
from opik_gate.decision.forgiveness import forgives_safety_failure
from opik_gate.decision.items import Item
from opik_gate.decision.rows import RUN_AGAIN, Doubt
from opik_gate.wording import counted, sentences

JUDGE_FLIP = "Same output, different verdict from the judge."
UNTESTED = "It has never been tested, because it crashes in every run."
CRASHES_UNSCORED = "It has no assertions, and it crashes."


def doubts_about_the_run(c: Comparison) -> Iterator[Doubt]:
    for run in c.evidence.choice.newer_unjudged:
        why = f"The newer run {run.name} was passed over because its judge failed"
        yield Doubt(f"{why}, so this verdict is not about the newest code.", remedy=FIX_THE_JUDGE)
    reading = c.candidate.reading
    if reading.not_run:
        total = len(reading.items) + len(reading.not_run)
        why = f"Both runs cover only {len(reading.items)} of the suite's {total} items."
        yield Doubt(why, remedy="Run the whole suite.")


def doubts_about_items(c: Comparison) -> Iterator[Doubt]:
    for pair in c.pairs:
        if pair.candidate.outcome == "undecided":
            yield Doubt(_why_undecided(pair.candidate), pair.id, RUN_AGAIN)
        elif why := _flipped(pair) or _edited(pair, c) or _unexplained_failure(pair, c):
            yield Doubt(why, pair.id)
    for id_, edit in sorted(c.evidence.edits.items()):
        if edit.change == "removed" and edit.before.failing:
            yield Doubt("It was failing, and has been removed from the suite.", id_)


def _why_undecided(item: Item) -> str:
    if all(trial.traced for trial in item.trials):
        return "The judge left it undecided in the candidate."
    return "Its trace was deleted or never arrived, so whether it crashed is unknown."


def _flipped(pair: Pair) -> str | None:
    old, new = pair.before, pair.candidate
    if not (pair.judge_flip and old):
        return None
    return (
        f"{JUDGE_FLIP} Before, {old.outcome}: {old.telling_trial.reason} "
        f"Candidate {new.outcome}: {new.telling_trial.reason}"
    )


def _edited(pair: Pair, c: Comparison) -> str | None:
    edit = c.evidence.edits.get(pair.id)
    if edit is None or pair.regressed:
        return None
    if edit.before.failing:
        return f"It was failing when its {edit.change} changed."
    return f"It fails since its {edit.change} changed." if pair.candidate.failing else None


def _unexplained_failure(pair: Pair, c: Comparison) -> str | None:
    """A failure that is no regression gates nothing, provided that it is known to be old."""
    item, past, accepted = pair.candidate, pair.past, c.evidence.choice.accepted
    if not item.failing or pair.regressed or pair.waived:
        return None
    then = past.in_accepted
    forgiven = then is not None and then.failing
    if past.last_pass:
        return (
            f"It last passed in {past.last_pass.run.label}, under other data, assertions or judge."
        )
    if not forgiven and (crash := _never_tested(pair)):
        return sentences(crash, c.evidence.exceptions.get(pair.id) or item.telling_trial.reason)
    if pair.safety and not (accepted and then and forgives_safety_failure(accepted, then, item)):
        return "It is a safety item, it fails, and nobody has accepted this failure."
    if not past.complete:
        return (
            f"It fails in the last {counted(len(past.showings), 'run')} that had it, and may have "
            "passed before. Fix it, waive it or accept it."
        )
    if forgiven:
        return None
    if pair.before and not any(showing.item.decided for showing in past.showings):
        return "It fails, and the judge left it undecided in the baseline."
    if any(waiver.item == pair.id for waiver in c.policy.waivers):
        return "Its waiver has expired, and it still fails."
    return None


def _never_tested(pair: Pair) -> str | None:
    if pair.candidate.outcome == "unscored":
        return CRASHES_UNSCORED
    items = (pair.candidate, *(showing.item for showing in pair.past.showings))
    return None if any(i.count("passed") or i.count("failed") for i in items) else UNTESTED
