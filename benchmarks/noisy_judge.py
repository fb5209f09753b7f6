"""Months of a 500-item suite whose judge wrongly fails 1% of trials, under the documented policy.

The nights go through the real choice of runs, decision and standing baseline, without HTTP.
"""

import random
import re
from datetime import UTC, datetime, timedelta

from benchmarks.timing import HERE, Scoreboard
from opik_gate.decision.choice import Wanted, choose_runs
from opik_gate.decision.comparison import Comparison, Side
from opik_gate.decision.runs import Item, Reading, Run, Suite, Trial, trace_figures
from opik_gate.decision.verdict import decide
from opik_gate.opik_api.links import Links
from opik_gate.policy.load import LoadedPolicy, parse_policy
from opik_gate.sandbox.server import Sandbox
from opik_gate.slack.news import Memory, adopt, advance

ITEMS, ALWAYS_FAILING, JUDGE_ERROR, DROP = 500, 25, 0.01, 15
MONTHS, NIGHTS = 40, 30


def _reading(rng: random.Random, night: int, failing: int) -> Reading:
    """Each night is other code with freshly worded answers, so nothing is excused as flaky."""
    made = datetime(2030, 1, 1, tzinfo=UTC) + timedelta(days=night)
    items = {}
    for number in range(ITEMS):
        outcome = "failed" if number < failing or rng.random() < JUDGE_ERROR else "passed"
        trial = Trial("trace", outcome, "assertion", "", rng.getrandbits(60), 1000, 0.002)
        items[str(number)] = Item(str(number), outcome, (trial,), frozenset({"assertion"}))
    return Reading(Run(f"{night}-{failing}", "run", "suite", made), items)


def _night(readings: list[Reading], memory: Memory, policy: LoadedPolicy) -> tuple[str, Memory]:
    by_id, now = {one.run.id: one for one in readings}, readings[-1].run.created_at
    runs, wanted = [one.run for one in readings], Wanted(standing=memory.standing)
    choice = choose_runs(runs, wanted, policy.rules, lambda run: by_id[run.id], now)
    pair = (by_id[choice.baseline.id], by_id[choice.candidate.id])
    comparison = Comparison(
        *(Side(r, trace_figures(r)) for r in pair), [], policy.rules, now.date()
    )
    result = decide(comparison, choice, Suite("suite", "suite"), policy.used, Links(""))
    return result.status, advance(adopt(memory, choice), result, comparison, now.date())


def rates(policy_text: str) -> tuple[float, float]:
    """The share of nights falsely held, and of nights on which a 3-point drop would be held."""
    policy, rng = LoadedPolicy(parse_policy(policy_text.encode(), "policy")), random.Random(0)
    false_holds = caught = 0
    for _ in range(MONTHS):
        readings, memory = [_reading(rng, 0, ALWAYS_FAILING)], Memory()
        for night in range(1, NIGHTS + 1):
            dropped = _reading(rng, night, ALWAYS_FAILING + DROP)
            caught += _night([*readings, dropped], memory, policy)[0] == "hold"
            readings.append(_reading(rng, night, ALWAYS_FAILING))
            status, memory = _night(readings, memory, policy)
            false_holds += status == "hold"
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
