"""The nightly's memory of a suite: its standing baseline, and what people have been told."""

from collections.abc import Sequence
from datetime import UTC, date, datetime
from hashlib import sha256
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from opik_gate.decision.choice import Choice, Standing, eligible
from opik_gate.decision.comparison import Comparison
from opik_gate.decision.runs import BASELINE_TAG, Run
from opik_gate.policy.model import Policy
from opik_gate.verifying.result import Result, Status

Change = Literal["new", "recovered", "no_new_run", "unchanged"]
_NEVER = datetime.min.replace(tzinfo=UTC)


class Told(Struct, frozen=True):
    """What one audience last heard."""

    status: Status | None = None
    digest: str = ""  # of the failed criteria and regressed items; a record must stay small
    missed: str = ""  # news that could not be delivered


class Memory(Struct, frozen=True, kw_only=True):
    """Stored in Prefect. A change of meaning needs a new version and a migration."""

    version: Literal[1] = 1
    standing_id: str | None = None
    standing_at: datetime = _NEVER
    accepted: bool = False
    # The latest marks already obeyed. Comparing marks with marks needs no agreement of clocks.
    acceptance_seen: datetime = _NEVER
    tag_seen: datetime = _NEVER
    baseline_id: str | None = None
    candidate_id: str | None = None
    status: Status | None = None
    since: date | None = None
    told: dict[str, Told] = {}

    @property
    def standing(self) -> Standing | None:
        if self.standing_id is None:
            return None
        how = "a person accepted it" if self.accepted else "the nightly holds the suite to it"
        compared_with = self.baseline_id if self.candidate_id == self.standing_id else None
        why = f"The baseline is the standing one: {how}."
        return Standing(self.standing_id, why, self.accepted, compared_with)


def obey_acceptances(memory: Memory, runs: Sequence[Run], policy: Policy) -> Memory:
    """Let a run that a person accepted or tagged since last night become the standing baseline."""
    tagged = [run for run in runs if BASELINE_TAG in run.tags]
    accepted = [(run.accepted_at, run) for run in tagged if run.accepted_at]
    by_hand = [(run.created_at, run) for run in eligible(tagged, policy) if not run.accepted_at]
    marks = [(at, run) for at, run in accepted if at > memory.acceptance_seen]
    marks += [(at, run) for at, run in by_hand if at > max(memory.tag_seen, memory.standing_at)]
    if not marks:
        return memory
    _, run = max(marks, key=lambda mark: mark[0])
    return replace(
        memory,
        standing_id=run.id,
        standing_at=run.created_at,
        accepted=True,
        acceptance_seen=max([memory.acceptance_seen, *(at for at, _ in accepted)]),
        tag_seen=max([memory.tag_seen, *(at for at, _ in by_hand)]),
    )


def adopt(memory: Memory, choice: Choice) -> Memory:
    """On a first night, keep the usual baseline even if tonight blocks, or the next night would
    compare two runs that came after it. A rerun that is in doubt is no baseline to keep."""
    baseline = choice.baseline
    if memory.standing or (choice.doubts and baseline.same_code(choice.candidate)):
        return memory
    return replace(memory, standing_id=baseline.id, standing_at=baseline.created_at)


def advance(memory: Memory, result: Result, c: Comparison | None, today: date) -> Memory:
    """Remember tonight's result, and move the standing baseline if the candidate earned it."""
    if result.status != memory.status:
        memory = replace(memory, status=result.status, since=today)
    if c is None or not (memory.standing or result.status == "hold"):
        return memory
    baseline, candidate = c.baseline.reading.run, c.candidate.reading.run
    already_standing = memory.standing_id == candidate.id
    earned = result.status != "hold" and (already_standing or _fit_for_baseline(result, c))
    standing = candidate if earned else baseline
    return replace(
        memory,
        standing_id=standing.id,
        standing_at=standing.created_at,
        accepted=memory.accepted and standing.id == memory.standing_id,
        baseline_id=baseline.id,
        candidate_id=candidate.id,
    )


def _fit_for_baseline(result: Result, c: Comparison) -> bool:
    whole_run_doubt = any(item.dataset_item_id is None for item in result.review_items)
    # If the judge misses a held item for one night, promoting that run would release the hold.
    unproven = any(
        (pair.passed_before and pair.candidate.outcome == "undecided") or pair.crashes_unscored
        for pair in c.pairs
    )
    return not (whole_run_doubt or unproven)


def telling(result: Result) -> Told:
    regressed = {case.dataset_item_id for case in result.regressions + result.must_pass_failures}
    facts = "\n".join([*result.failed, *sorted(regressed)])
    return Told(result.status, sha256(facts.encode()).hexdigest()[:16])


def change_since(told: Told, result: Result, new_run: bool, promoted: bool) -> Change:
    if replace(told, missed="") == telling(result):
        return "unchanged" if new_run else "no_new_run"
    # A hold has not ended just because the judge missed the held item tonight.
    ended = (told.status == "hold" and promoted) or told.status == "blocked"
    return "recovered" if ended and result.status not in ("hold", "blocked") else "new"
