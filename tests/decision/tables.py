"""A suite whose runs are tables in memory: a `Source`, with no HTTP."""

from collections.abc import Mapping, Sequence, Set
from datetime import UTC, datetime, timedelta
from statistics import fmean
from typing import Any

from msgspec.structs import replace

from opik_gate.decision.figures import Spans, TraceSpans
from opik_gate.decision.items import (
    Fingerprint,
    Item,
    Reading,
    Trial,
    TrialOutcome,
    digest,
    item_outcome,
)
from opik_gate.decision.runs import RecordedAcceptance, Run
from opik_gate.decision.stats import p90
from opik_gate.decision.verdict import Verdict
from opik_gate.loading.table import verdict_on
from opik_gate.policy.model import Policy
from opik_gate.running.confirm import Expected

_OUTCOMES: dict[str, TrialOutcome] = {"P": "passed", "F": "failed", "C": "crashed", "U": "unjudged"}


class TableSuite:
    """Driven like `SeededSuite`. An item's id is its position, and a day passes with each run."""

    cheap_trials = 600

    def __init__(self, items: int = 12, trials: int = 1) -> None:
        self.trials, self.version, self.now = trials, 0, datetime(2030, 1, 1, tzinfo=UTC)
        self.runs: dict[str, Run] = {}
        self.item_ids: list[str] = []
        self._items: dict[str, Item] = {}
        self._removed: set[str] = set()
        self._readings: dict[str, Reading] = {}
        self.grow(items)

    def grow(self, items: int) -> None:
        for _ in range(items):
            self.item_ids.append(id_ := str(len(self.item_ids)))
            self._items[id_] = Item(
                id_, "unscored", (), frozenset({"right"}), self.trials, test=Fingerprint(1, 1, 1)
            )
        self.version += 1

    def reword(self, position: int) -> None:
        words = f"right, in v{self.version + 1}"
        self._edit(position, assertions=frozenset({words}), test=Fingerprint(1, 1, digest(words)))

    def tag(self, position: int, tag: str) -> None:
        self._edit(position, tags=frozenset({tag}))

    def prove(self, position: int, on_source_trace: str | None) -> None:
        self._edit(position, on_source_trace=on_source_trace)

    def remove_or_restore(self, position: int) -> None:
        self._removed ^= {str(position)}
        self.version += 1

    def run(
        self,
        outcomes: Mapping[int, str] | None = None,
        *,
        default: str = "P",
        ms: float | Sequence[float] = 1000,
        cost: float = 0.002,
        output: str | None = None,
        metadata: dict[str, Any] | None = None,
        tags: Sequence[str] = (),
        status: str = "completed",
    ) -> str:
        """An outcome has a letter per trial: Passed, Failed, Crashed, Unjudged, - for not run.

        A small letter is a repeat.
        """
        self.now += timedelta(days=1)
        run_id, items = f"run-{self.now:%Y-%j}", {}
        for id_, item in self._present.items():
            letters = (outcomes or {}).get(int(id_), default)
            letters = (letters * self.trials if len(letters) == 1 else letters).replace("-", "")
            latency = ms[int(id_)] if isinstance(ms, Sequence) else ms
            trials = tuple(
                _trial(f"{run_id}/{id_}/{n}", letter, item, output, latency, cost)
                for n, letter in enumerate(letters)
            )
            if trials:
                threshold = Expected(self.trials, self.trials // 2 + 1).threshold(len(trials))
                outcome = item_outcome(trials, self.trials, threshold, scored=True)
                items[id_] = replace(item, outcome=outcome, trials=trials)
        run = Run(run_id, run_id, "suite", self.now, f"v{self.version}", None, metadata or {})
        return self.add(replace(run, tags=frozenset(tags), status=status), items)

    def add(self, run: Run, items: dict[str, Item]) -> str:
        trials = [trial for item in items.values() for trial in item.trials]
        self.runs[run.id] = run = replace(
            run,
            trial_count=len(trials),
            p90_ms=p90([trial.latency_ms or 0 for trial in trials] or [0]),
            mean_cost=fmean([trial.cost or 0 for trial in trials] or [0]),
            judged_items=sum(any(t.assertion for t in item.trials) for item in items.values()),
            acceptance=RecordedAcceptance(run.created_at) if "baseline" in run.tags else None,
        )
        self._readings[run.id] = Reading(run, items, frozenset(self._present.keys() - items.keys()))
        return run.id

    def accept(self, run_id: str, safety_items: Sequence[str] = ()) -> None:
        self.now += timedelta(seconds=1)
        acceptance = RecordedAcceptance(self.now, frozenset(safety_items))
        self.runs[run_id] = replace(self.runs[run_id], acceptance=acceptance)

    def delete(self, run_id: str) -> None:
        del self.runs[run_id]

    def verify(self, policy: Policy, record: bool = False, main_only: bool = False) -> Verdict:
        verdict = verdict_on(list(self.runs.values()), policy, self, self.now, main_only)
        choice = verdict.comparison.table.choice
        if record:
            candidate, baseline = self.runs[choice.candidate.id], choice.baseline
            self.runs[candidate.id] = replace(candidate, verdict=verdict.recorded)
            if verdict.hold_of_main:
                marks = frozenset({verdict.hold_of_main})
                self.runs[baseline.id] = replace(self.runs[baseline.id], baseline_of_holds=marks)
        return verdict

    def read(self, runs: Sequence[Run]) -> list[Reading]:
        return [replace(self._readings[run.id], run=run) for run in runs]

    def read_items(self, runs: Sequence[Run], item_ids: Set[str], of: Run) -> list[Reading]:
        return [
            Reading(one.run, {i: one.items[i] for i in item_ids & one.items.keys()}, whole=False)
            for one in self.read(runs)
        ]

    def sample(self, run: Run) -> Reading:
        return self.read([run])[0]

    def tags(self, run: Run) -> Mapping[str, frozenset[str]]:
        return {id_: item.tags for id_, item in self._items.items()}

    tags_since = tags

    def spans(self, readings: Sequence[Reading], insist: bool) -> list[Spans]:
        return [
            {t.trace_id: TraceSpans(t.latency_ms, t.cost or 0) for t in reading.trials}
            for reading in readings
        ]

    def judge_model(self, reading: Reading) -> str | None:
        return str(reading.run.config.get("judge_model", "judge"))

    def judge_error(self, reading: Reading, trial: Trial) -> str:
        return ""

    def exceptions(self, trace_ids: Sequence[str]) -> list[str]:
        return ["KeyError: 'input'" for _ in trace_ids]

    @property
    def _present(self) -> dict[str, Item]:
        return {id_: item for id_, item in self._items.items() if id_ not in self._removed}

    def _edit(self, position: int, **fields: Any) -> None:
        self._items[str(position)] = replace(self._items[str(position)], **fields)
        self.version += 1


def _trial(id_: str, letter: str, item: Item, output: str | None, ms: float, cost: float) -> Trial:
    assertion = min(item.assertions) if letter in "PFpf" else ""
    answer = None if letter in "Cc" else hash(output or id_)
    trial = Trial(id_, _OUTCOMES[letter.upper()], assertion, "", answer, ms or None, cost or None)
    failed = (assertion,) if trial.outcome == "failed" else ()
    return replace(trial, repeat=letter.islower(), failed_assertions=failed)
