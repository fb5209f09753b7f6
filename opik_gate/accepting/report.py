"""The outline of an acceptance."""

from opik_gate.accepting.steps import Acceptance
from opik_gate.reports.outline import Outline, one_line


def outline(result: Acceptance) -> Outline:
    accepted = f"{one_line(result.suite, 80)}: {one_line(result.name, 80)} is now the baseline"
    return Outline(
        status=result.status,
        title=accepted if result.suite else "nothing accepted",
        facts=[result.reason],
        next_step=result.next_step,
    )
