"""Everything that a verdict is decided on."""

from collections.abc import Set

from msgspec import Struct

from opik_gate.decision.baseline import ChosenRuns
from opik_gate.decision.figures import MeasuredRun
from opik_gate.decision.items import Item, ItemInRun, Reading
from opik_gate.decision.reliability import TrialCount
from opik_gate.decision.runs import Run
from opik_gate.decision.standings import Standings


class LastPass(Struct, frozen=True):
    """Where an item that fails now last passed."""

    run: Run
    item: Item
    tries_before: list[Item] = []  # in the runs of the same code just before
    other_judge: bool = False


class Items(Struct, frozen=True, kw_only=True):
    candidate: Reading  # in which a pass that was won only by retrying is a failure
    failed_in_reruns: dict[str, ItemInRun]  # the results that make it so
    tags: dict[str, frozenset[str]]
    standings: Standings  # before the candidate; complete for the items that it does not pass
    safety: Set[str]
    safety_edits: dict[str, str]
    trial_count: TrialCount
    checkpoint: str  # to be recorded with the verdict


class Table(Struct, frozen=True, kw_only=True):
    choice: ChosenRuns
    items: Items
    baseline: MeasuredRun
    candidate: MeasuredRun
    last_passes: dict[str, LastPass]  # lacks those whose run was deleted
    last_good: MeasuredRun | None  # where a regression last passed, if before the baseline
    creep_runs: list[MeasuredRun]
    errors: dict[str, str]  # by item: what the application or the judge raised
