"""Months of a 500-item suite whose judge wrongly fails 1% of trials, under the documented policy.

The nights go through the real decision, recording as the scheduled nightly does, without HTTP.
"""

import random
import re

from benchmarks.timing import HERE, Scoreboard
from opik_gate.policy.load import parse_policy
from opik_gate.sandbox.server import Sandbox
from tests.decision.tables import TableSuite

ITEMS, ALWAYS_FAILING, JUDGE_ERROR, DROP = 500, 25, 0.01, 15
MONTHS, NIGHTS = 40, 30


def rates(policy_text: str) -> tuple[float, float]:
    """The share of nights falsely held, and of nights on which a 3-point drop would be held."""
    policy, rng = parse_policy(policy_text.encode(), "policy"), random.Random(0)

    def run(suite: TableSuite, failing: int) -> str:
        """Each night is other code with freshly worded answers, so nothing is excused as flaky."""
        return suite.run(
            {n: "F" for n in range(ITEMS) if n < failing or rng.random() < JUDGE_ERROR}
        )

    false_holds = caught = 0
    for _ in range(MONTHS):
        suite = TableSuite(ITEMS)
        suite.accept(run(suite, ALWAYS_FAILING))
        for _ in range(NIGHTS):
            dropped = run(suite, ALWAYS_FAILING + DROP)
            caught += suite.verify(policy).status == "hold"
            suite.delete(dropped)
            run(suite, ALWAYS_FAILING)
            false_holds += suite.verify(policy, record=True).status == "hold"
    return false_holds / (MONTHS * NIGHTS), caught / (MONTHS * NIGHTS)


def noisy_judge(sandbox: Sandbox, board: Scoreboard) -> None:
    guide = (HERE.parent / "docs" / "policy.md").read_text()
    documented = re.search(r"## A large suite with a noisy judge.*?```yaml\n(.*?)```", guide, re.S)[
        1
    ]
    (false_holds, caught), (by_default, _) = rates(documented), rates("")
    measured = (
        f"{false_holds:.1%} false holds ({by_default:.1%} with the defaults), "
        f"{caught:.1%} of drops caught"
    )
    goal = "at most 5%, at least 90%"
    board.add(
        f"noisy judge, {MONTHS * NIGHTS:,} nights",
        measured,
        goal,
        false_holds <= 0.05 and caught >= 0.9,
    )
