"""Whether two runs took the same test, so that a difference means something."""

from opik_gate.decision.items import Reading
from opik_gate.decision.rows import RUN_AGAIN
from opik_gate.decision.runs import Run, same_model
from opik_gate.errors import Blocked, Unfinished
from opik_gate.loading.forgiveness import needs_accepting
from opik_gate.policy.model import Policy
from opik_gate.text.wording import capitalised

FIX_THE_JUDGE = "Set the judge provider's API key and run the suite again."


def edits_since(earlier: Reading, later: Reading) -> dict[str, str]:
    """By item: data, assertions or removed."""
    edits = {
        id_: later.items[id_].edit_since(before) if id_ in later.items else "removed"
        for id_, before in earlier.items.items()
    }
    return {id_: change for id_, change in edits.items() if change and id_ not in later.not_run}


def check_finished(reading: Reading, part_will_do: bool = False) -> None:
    run = reading.run
    if run.status == "failed":
        raise Blocked(f"Opik marked the run {run.label} as failed.", RUN_AGAIN)
    if not reading.items and run.status != "running":
        cause = "its traces were deleted, or it never finished a trial"
        raise Unfinished(f"Opik has no trial of the run {run.label}: {cause}.", RUN_AGAIN)
    if run.status == "running" or reading.short_of_trials or (reading.not_run and not part_will_do):
        done = len(reading.items) - len(reading.short_of_trials)
        total = len(reading.items) + len(reading.not_run)
        raise Unfinished(
            f"The run {run.label} is unfinished: {done} of {total} items.",
            "Let it finish, or run it again.",
        )


def check_comparable(baseline: Reading, candidate: Reading, policy: Policy, named: bool) -> None:
    check_finished(candidate, part_will_do=candidate.items.keys() == baseline.items.keys())
    if named:
        _check_named_baseline(baseline, candidate)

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
        change = edits[min(edits)]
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


def _check_named_baseline(baseline: Reading, candidate: Reading) -> None:
    """With no history to look back through, the baseline must answer for every item."""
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
