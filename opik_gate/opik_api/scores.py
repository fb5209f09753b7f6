"""A plain dataset's numeric scores, read as assertions by the policy's `scores`."""

from collections.abc import Mapping, Sequence

from opik_gate.decision.runs import Run, Suite
from opik_gate.errors import Blocked, NothingToVerify
from opik_gate.opik_api import wire
from opik_gate.policy.model import Bounds

Rules = Mapping[str, Bounds]


def assertions_of(rules: Rules) -> frozenset[str]:
    return frozenset(_assertion(name, bounds) for name, bounds in rules.items())


def results_of(trial: wire.Trial, rules: Rules) -> list[wire.AssertionResult]:
    """A metric that raised leaves no score, and so no result."""
    scores = {score.name.casefold(): score for score in trial.feedback_scores or ()}
    results = []
    for name, bounds in rules.items():
        if (score := scores.get(name.casefold())) and score.value is not None:
            reason = f"It scored {score.value:g}. {score.reason or ''}".strip()
            results.append(
                wire.AssertionResult(_assertion(name, bounds), bounds.allows(score.value), reason)
            )
    return results


def check_scores(suite: Suite, runs: Sequence[Run], rules: Rules) -> None:
    """A dataset needs rules, and a rule that names no score would leave every trial unjudged."""
    known = sorted({name for run in runs for name in run.scores})
    unknown = [name for name in rules if name.casefold() not in map(str.casefold, known)]
    if rules and not (unknown and runs):
        return
    have = f"Its runs have the scores {', '.join(known)}." if known else "No run of it has a score."
    if not rules:
        lines = ", ".join(f'"{name}": 1' for name in known or ["NAME"])
        raise Blocked(
            f"'{suite.name}' is a plain dataset, and the policy does not say what passes. {have}",
            f"Add `scores: {{{lines}}}` to the policy, with each score's least passing value, "
            "or `{max: 0.2}` for one that must stay low.",
        )
    # With none of them it is most likely another team's dataset, which the nightly only lists.
    kind = NothingToVerify if len(unknown) == len(rules) else Blocked
    raise kind(
        f"No run of '{suite.name}' has the score {unknown[0]}. {have}",
        "Correct `scores` in the policy, or set it for this dataset under `suites`.",
    )


def _assertion(name: str, bounds: Bounds) -> str:
    limits = {"≥": bounds.min, "≤": bounds.max}
    return f"{name} " + " and ".join(f"{s} {x:g}" for s, x in limits.items() if x is not None)
