"""Whether two runs took the same test, so that a difference means something."""

import re

from opik_gate.decision.choice import Standing, accept_step
from opik_gate.decision.runs import Item, Reading, Run
from opik_gate.errors import Blocked
from opik_gate.policy.model import Policy

_SNAPSHOT_DATE = re.compile(r"[-@]\d{4}-?\d{2}-?\d{2}$")


def check_finished(reading: Reading) -> None:
    if reading.finished:
        return
    done = len(reading.items) - len(reading.short_of_trials)
    total = len(reading.items) + len(reading.not_run)
    raise Blocked(
        f"The run {reading.run.label} is unfinished: {done} of {total} items.",
        "Let it finish, or run it again.",
    )


def check_comparable(
    baseline: Reading, candidate: Reading, policy: Policy, standing: Standing | None = None
) -> None:
    same_part = bool(candidate.items) and candidate.items.keys() == baseline.items.keys()
    if not same_part or candidate.short_of_trials or candidate.run.status == "running":
        check_finished(candidate)

    old, new = baseline.run.version, candidate.run.version
    added = candidate.items.keys() - baseline.items.keys()
    difference = _difference(baseline, candidate, added if old != new else set())
    if old != new and (difference or policy.suite_growth == "block"):
        reason = f"The runs are on different suite versions: baseline {old}, candidate {new}."
        offer = "" if difference else "Set `suite_growth: compare` to compare the shared items, or "
        newer = max(old or "", new or "", key=lambda name: (len(name), name))
        # That run would be the newest, and so the candidate, unless both are named.
        then = f"`opik-gate verify THAT_RUN_ID {candidate.run.id}`"
        step = f"run the released code on {newer} as the baseline, then {then}"
        step = step if newer == new else f"run the candidate on {newer}, as the baseline was"
        raise _blocker(f"{reason} {difference or ''}", step, candidate.run, standing, offer)
    if difference:
        reason = f"The runs are not comparable. {difference}"
        raise _blocker(reason, "rerun one side to match the other", candidate.run, standing)


def check_same_judge(
    baseline: str | None, candidate: str | None, run: Run, standing: Standing | None
) -> None:
    if baseline and candidate and not same_model(baseline, candidate):
        reason = f"The runs had different judge models: baseline {baseline}, candidate {candidate}."
        raise _blocker(reason, "rerun one side with the other's judge model", run, standing)


def same_model(one: str, other: str) -> bool:
    """A config says `openai/gpt-4o` where a span says `gpt-4o-2024-08-06`."""
    one, other = (name.strip().casefold().rpartition("/")[2] for name in (one, other))
    return one in (other, _SNAPSHOT_DATE.sub("", other)) or other == _SNAPSHOT_DATE.sub("", one)


def item_difference(one: Item, other: Item) -> str | None:
    received = (one.received_data, other.received_data)
    if one.stored_data != other.stored_data or (None not in received and len(set(received)) > 1):
        return "data"
    if one.assertions != other.assertions:
        return "assertions"
    if (one.runs_per_item, one.pass_threshold) != (other.runs_per_item, other.pass_threshold):
        return "trial counts or pass thresholds"
    return None


def _difference(baseline: Reading, candidate: Reading, new_to_suite: set[str]) -> str | None:
    if removed := baseline.items.keys() - candidate.items.keys():
        return f"The candidate lacks {len(removed)} of the baseline's items ({min(removed)})."
    extra = candidate.items.keys() - baseline.items.keys() - (new_to_suite - baseline.not_run)
    if lacking := extra | baseline.short_of_trials:
        return f"The baseline lacks trials of {len(lacking)} of the items ({min(lacking)})."
    if baseline.run.status == "running":
        return "The baseline is still running."
    if baseline.made_by_server != candidate.made_by_server:
        return "One was made by an SDK and the other by Opik's server."
    edited = [
        (id_, what)
        for id_, item in baseline.items.items()
        if (what := item_difference(item, candidate.items[id_]))
    ]
    if edited:
        id_, what = min(edited)
        return f"{len(edited)} of the items changed: item {id_} had different {what}."
    return None


def _blocker(
    reason: str, step: str, candidate: Run, standing: Standing | None, offer: str = ""
) -> Blocked:
    text = offer + (accept_step(candidate) if standing else step)
    return Blocked(reason.strip(), f"{text[0].upper()}{text[1:]}.")
