"""Running code again must never be a way to turn `hold` or `blocked` into `ship`.

`older` is always the eligible runs before the candidate, newest first.
"""

from collections.abc import Sequence

from opik_gate.decision.runs import Run
from opik_gate.policy.model import Policy


def is_retry(run: Run, candidate: Run, older: Sequence[Run], policy: Policy) -> bool:
    """Whether the run is of the candidate's own code, with other code before it to compare to."""
    any_version = policy.suite_growth == "compare"
    return run.same_code(candidate) and any(
        other.order < run.order
        and (any_version or other.version == candidate.version)
        and not other.same_code(candidate)
        for other in reversed(older)
    )


def doubts_after_new_version(baseline: Run, candidate: Run, older: Sequence[Run]) -> list[str]:
    """A new suite version cuts a change off from the code before it."""
    own = [run for run in older if run.same_code(candidate)]
    if baseline.same_code(candidate):
        before = next((r for r in older if r.names_commit and not r.same_code(candidate)), None)
        if before and not any(run.shipped for run in own):
            return [
                f"Both runs are of the same code. The code before it ran only on {before.version}, "
                f"so run the released code on {candidate.version} and name it as the baseline."
            ]
    elif any(run.version != candidate.version for run in own):
        first_of_baseline = next((r for r in reversed(older) if r.same_code(baseline)), baseline)
        if own[-1].order < first_of_baseline.order:
            return [
                "The candidate is older code than the baseline. If it was run to be the baseline, "
                f"swap them: `opik-gate verify {candidate.id} {baseline.id}`."
            ]
    return []
