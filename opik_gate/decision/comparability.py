"""Whether two runs took the same test, so that a difference means something."""

import re

from msgspec import Struct

from opik_gate.decision.forgiveness import needs_accepting
from opik_gate.decision.items import Item, Reading
from opik_gate.decision.rows import RUN_AGAIN
from opik_gate.decision.runs import Run
from opik_gate.decision.source import Source
from opik_gate.errors import Blocked
from opik_gate.policy.model import Policy
from opik_gate.wording import capitalised

JUDGE_FAILED = "its judge failed: there are outputs but no valid result"
FIX_THE_JUDGE = "Set the judge provider's API key and run the suite again."
_SNAPSHOT_DATE = re.compile(r"[-@]\d{4}-?\d{2}-?\d{2}$")


class Edit(Struct, frozen=True):
    """An item that was edited in the suite, or removed from it."""

    before: Item
    change: str  # data, assertions or removed


def edits_since(earlier: Reading, candidate: Reading) -> dict[str, Edit]:
    edits = {}
    for id_, before in earlier.items.items():
        if item := candidate.items.get(id_):
            if change := item.edit_since(before):
                edits[id_] = Edit(before, change)
        elif id_ not in candidate.not_run:
            edits[id_] = Edit(before, "removed")
    return edits


def judge_failure(run: Run, source: Source) -> Blocked:
    [reading] = source.read([run])
    undecided = (item for item in reading.items.values() if item.outcome == "undecided")
    item = next(undecided, None)
    error = source.judge_error(reading, item.telling_trial) if item else ""
    return Blocked(f"The run {run.label} cannot be used: {JUDGE_FAILED}.", FIX_THE_JUDGE, error)


def check_finished(reading: Reading, part_will_do: bool = False) -> None:
    run = reading.run
    if run.status == "failed":
        raise Blocked(f"Opik marked the run {run.label} as failed.", RUN_AGAIN)
    if not reading.items and run.status != "running":
        cause = "its traces were deleted, or it never finished a trial"
        raise Blocked(f"Opik has no trial of the run {run.label}: {cause}.", RUN_AGAIN)
    if run.status == "running" or reading.short_of_trials or (reading.not_run and not part_will_do):
        done = len(reading.items) - len(reading.short_of_trials)
        total = len(reading.items) + len(reading.not_run)
        raise Blocked(
            f"The run {run.label} is unfinished: {done} of {total} items.",
            "Let it finish, or run it again.",
        )


def check_comparable(
    baseline: Reading, candidate: Reading, policy: Policy, source: Source, named: bool
) -> None:
    if candidate.judge_failed and not candidate.crashed:
        raise judge_failure(candidate.run, source)
    check_finished(candidate, part_will_do=candidate.items.keys() == baseline.items.keys())
    if named:
        _check_named_baseline(baseline, candidate, source)

    old, new = baseline.run.version, candidate.run.version
    if old != new and policy.suite_growth == "block":
        raise Blocked(
            f"The runs are on different suite versions: baseline {old}, candidate {new}.",
            "Set `suite_growth: compare` to compare the shared items, or "
            f"{_run_on_one_version(baseline.run, candidate.run)}.",
        )
    if baseline.made_by_server != candidate.made_by_server:
        difference = "One was made by an SDK and the other by Opik's server."
    elif policy.suite_growth == "block" and (edits := edits_since(baseline, candidate)):
        change = edits[min(edits)].change
        how = "was removed" if change == "removed" else f"had different {change}"
        difference = f"{len(edits)} of the items changed: item {min(edits)} {how}."
    else:
        return
    reason = f"The runs are not comparable. {difference}"
    raise mismatch(reason, "rerun one side to match the other", candidate, policy, named)


def mismatch(reason: str, remedy: str, candidate: Reading, policy: Policy, named: bool) -> Blocked:
    if named:
        return Blocked(reason, f"{capitalised(remedy)}.")
    return needs_accepting(reason, candidate, policy, capitalised(remedy))


def different_judges(one: str | None, other: str | None) -> bool:
    return bool(one and other and not same_model(one, other))


def same_model(one: str, other: str) -> bool:
    """A config says `openai/gpt-4o` where a span says `gpt-4o-2024-08-06`."""
    one, other = (name.strip().casefold().rpartition("/")[2] for name in (one, other))
    return one in (other, _SNAPSHOT_DATE.sub("", other)) or other == _SNAPSHOT_DATE.sub("", one)


def _check_named_baseline(baseline: Reading, candidate: Reading, source: Source) -> None:
    """With no history to look back through, the baseline must answer for every item."""
    if baseline.judge_failed:
        raise judge_failure(baseline.run, source)
    if lacking := (baseline.not_run | baseline.short_of_trials) & candidate.items.keys():
        raise Blocked(
            f"The runs are not comparable. The baseline lacks trials of {len(lacking)} of the "
            f"items ({min(lacking)}).",
            "Rerun one side to match the other.",
        )
    check_finished(baseline, part_will_do=True)


def _run_on_one_version(baseline: Run, candidate: Run) -> str:
    old, new = baseline.version or "", candidate.version or ""
    if (len(old), old) > (len(new), new):
        return f"run the candidate on {old}, as the baseline was"
    # That run would be the newest, and so the candidate, unless both are named.
    command = f"`opik-gate verify THAT_RUN_ID {candidate.id}`"
    return f"run the released code on {new} as the baseline, then {command}"
