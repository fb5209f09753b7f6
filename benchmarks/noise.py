"""Nights of noisy suites through the real confirming and the real decision, without HTTP.

The policy is the one that `init` writes. Verdicts are recorded, and a person accepts a false alarm.
"""

import random
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from benchmarks.timing import Scoreboard
from opik_gate.loading.choose import choose_runs
from opik_gate.policy.init import policy_text
from opik_gate.policy.load import parse_policy
from opik_gate.running.confirm import RECENT_RUNS, Expected, Outcomes, lately, run_and_confirm
from opik_gate.sandbox.server import Sandbox
from tests.decision.tables import TableSuite

POLICY = parse_policy(f"{policy_text()}judge_validated: true".encode(), "policy")
MONTHS, NIGHTS = 40, 30


@dataclass
class Shape:
    items: int
    noise: float
    always_failing: int
    flaky: int
    most_false_alarms: float
    most_shakier_shipped: float

    @property
    def failure_rates(self) -> list[float]:
        rates = [0.99] * self.always_failing + [0.2] * self.flaky
        return rates + [self.noise] * (self.items - len(rates))


SHAPES = [Shape(60, 0.03, 5, 3, 0.02, 0.05), Shape(500, 0.01, 25, 10, 0.05, 0)]


def make_run(suite: TableSuite, rates: list[float], confirm: bool, rng: random.Random) -> str:
    def run_trials(counts: Mapping[str, int], _repeats: bool) -> Outcomes:
        return {
            id_: ["failed" if rng.random() < rates[int(id_)] else "passed" for _ in range(count)]
            for id_, count in counts.items()
        }

    recent = list(suite.runs.values())
    if recent:
        choice = choose_runs([*recent, probe := suite.runs[suite.run()]], POLICY, suite, probe)
        suite.delete(probe.id)
        recent = [choice.baseline, *choice.history.since_accepted[:RECENT_RUNS]]
    readings, trials = suite.read(recent), suite.trials
    expected = {
        id_: Expected(trials, trials // 2 + 1, False, *lately(readings, id_))
        for id_ in suite.item_ids
    }
    outcomes, _ = run_and_confirm(expected, run_trials, confirm)
    letters = {int(id_): "".join(one[0] for one in some) for id_, some in outcomes.items()}
    return suite.run({n: some[:trials].upper() + some[trials:] for n, some in letters.items()})


def nights(shape: Shape, trials: int, confirm: bool) -> Counter[str]:
    """Each night is also tried with one more item broken, and with every item less reliable."""
    rng, healthy, tally = random.Random(0), shape.failure_rates, Counter[str]()
    changes = {"broken": [*healthy[:-1], 0.99], "shakier": [rate + 0.2 for rate in healthy]}
    for _ in range(MONTHS):
        suite = TableSuite(shape.items, trials)
        suite.accept(make_run(suite, healthy, confirm, rng))
        for _ in range(NIGHTS):
            for name, rates in changes.items():
                run = make_run(suite, rates, confirm, rng)
                tally[name] += suite.verify(POLICY).status != "ship"
                suite.delete(run)
            run = make_run(suite, healthy, confirm, rng)
            tally["trials"] += suite.runs[run].trial_count
            if suite.verify(POLICY, record=True).status != "ship":
                tally["false alarms"] += 1
                suite.accept(run)
    return tally


def confirming(sandbox: Sandbox, board: Scoreboard) -> None:
    count = MONTHS * NIGHTS
    for shape in SHAPES:
        for how, trials, confirm in (
            ("`run`", 1, True),
            ("1 trial", 1, False),
            ("3 trials", 3, False),
        ):
            tally = nights(shape, trials, confirm)
            alarms, caught = tally["false alarms"] / count, tally["broken"] / count
            cost = tally["trials"] / count / shape.items
            measured = (
                f"{alarms:.1%} false alarms; {caught:.1%} of broken items caught; "
                f"{cost:.2f} trials an item; {count - tally['shakier']} shakier builds shipped"
            )
            goal, met = "", True
            if confirm:
                goal = f"{shape.most_false_alarms:.0%}; 98%; 1.1; {shape.most_shakier_shipped:.0%}"
                met = alarms <= shape.most_false_alarms and caught >= 0.98 and cost <= 1.1
                met &= count - tally["shakier"] <= count * shape.most_shakier_shipped
            board.add(f"{shape.items} items, {shape.noise:.0%} noise, {how}", measured, goal, met)


def latency(sandbox: Sandbox, board: Scoreboard) -> None:
    """Log-normal calls with sigma 0.4, each night against the night before."""
    rng, count = random.Random(0), 2000
    by_budget = POLICY.model_copy(update={"latency_confidence": None})
    for items in (15, 30, 100):
        changes = {"same": [1] * items, "doubled": [2] * items}
        changes["tail"] = [5 if n < items // 5 else 1 for n in range(items)]
        held = Counter[str]()
        for _ in range(count):
            for name, factors in changes.items():
                suite = TableSuite(items)
                for some in (changes["same"], factors):
                    suite.run(ms=[1000 * factor * rng.lognormvariate(0, 0.4) for factor in some])
                held[name] += suite.verify(POLICY).status == "hold"
                held["by budget"] += name == "same" and suite.verify(by_budget).status == "hold"
        false, doubled, tail, plain = (
            held[n] / count for n in ("same", "doubled", "tail", "by budget")
        )
        measured = (
            f"{false:.1%} false holds ({plain:.1%} by the budget alone); caught {doubled:.1%} "
            f"when doubled, {tail:.1%} when a fifth of the items are 5× slower"
        )
        met = false < 0.05 and doubled >= 0.95
        board.add(f"noisy latency, {items} items", measured, "5%; 95%", met)
