"""The rows that the fold needs: of main's runs since the checkpoint, for the items at issue."""

from collections.abc import Iterable, Sequence, Set
from itertools import accumulate, pairwise

from msgspec.structs import replace

from opik_gate.decision.history import History
from opik_gate.decision.items import Reading
from opik_gate.decision.runs import Run
from opik_gate.loading.checkpoint import Checkpoint, newest_checkpoint
from opik_gate.loading.comparability import edits_since
from opik_gate.loading.source import Source
from opik_gate.policy.model import Policy

_MOST_RECENT = 25
_LIKELY_ENOUGH = 100  # runs in which to look for a last pass, before asking for all the others


def since_checkpoint(
    history: History, candidate: Run, policy: Policy, not_passing: Set[str] = set()
) -> tuple[Checkpoint, list[Run]]:
    """The newest checkpoint, and the runs that are left to fold."""
    runs = history.runs if history.since_branching else [*history.runs, candidate]
    place, checkpoint = newest_checkpoint([] if history.as_given else runs, policy)
    if place == len(history.runs) and not_passing - checkpoint.standings.keys():
        place, checkpoint = newest_checkpoint(history.runs, policy)  # its own lacks an item
    return checkpoint, history.runs[place:] + history.since_branching


def last_of_each_version(runs: Sequence[Run], candidate: Run) -> list[Run]:
    """Whatever was edited or removed failed in one of these, if it failed. Accepting settles it."""
    start = max((n for n, run in enumerate(runs) if run.acceptance), default=0)
    tried = [run for run in runs[start:] if run.trial_count]
    last = [run for run, later in pairwise([*tried, candidate]) if run.version != later.version]
    return [run for run in tried[:1] if run.acceptance] + last


def worth_reading_whole(history: History, candidate: Run, source: Source) -> list[Run]:
    """In a small suite they come with the candidate's own rows, and spare a query."""
    recent = [run for run in history.runs[::-1][:_MOST_RECENT] if run.version == candidate.version]
    totals = accumulate(run.trial_count for run in recent)
    return [run for run, total in zip(recent, totals, strict=True) if total <= source.cheap_trials]


class Rows:
    """What has been read of earlier runs. Nothing is asked for twice."""

    def __init__(self, whole: Iterable[Reading], candidate: Run, source: Source) -> None:
        self._readings = {reading.run.id: reading for reading in whole}
        self._asked: dict[str, Set[str]] = {}
        self._candidate, self._source = candidate, source

    def of(self, runs: Iterable[Run]) -> list[Reading]:
        known = self._readings
        return [replace(known[run.id], run=run) for run in runs if run.id in known]

    def read(self, runs: Iterable[Run], item_ids: Set[str]) -> None:
        lacking = [run for run in runs if item_ids and self._lacks(run, item_ids)]
        for new in self._source.read_items(lacking, item_ids, self._candidate) if lacking else ():
            id_ = new.run.id
            self._asked[id_] = item_ids | self._asked.get(id_, set())
            items = self._readings.get(id_, new).items | new.items
            self._readings[id_] = replace(new, items=items)

    def read_back_to_a_pass(self, runs: Sequence[Run], item_ids: Set[str]) -> None:
        """Nothing before an item's last pass bears on its standing."""
        passed = self._last_passes(runs, item_ids)
        self.read(runs[min(passed.values(), default=0) :], passed.keys())
        for part in (runs[-_LIKELY_ENOUGH:], runs[:-_LIKELY_ENOUGH]):
            self.read(part, item_ids - self._last_passes(runs, item_ids).keys())

    def _lacks(self, run: Run, item_ids: Set[str]) -> bool:
        whole = run.id in self._readings and self._readings[run.id].whole
        return bool(run.trial_count) and not (whole or item_ids <= self._asked.get(run.id, set()))

    def _last_passes(self, runs: Sequence[Run], item_ids: Set[str]) -> dict[str, int]:
        readings = ((n, self._readings.get(run.id)) for n, run in enumerate(runs))
        return {
            id_: place
            for place, reading in readings
            for id_, item in (reading.items.items() if reading else ())
            if id_ in item_ids and item.passed
        }


def safety_items_changed(readings: Sequence[Reading], policy: Policy, source: Source) -> set[str]:
    """Those that may have been failing at the time: the run before does not show them passing."""
    changed = set()
    for before, after in pairwise(readings):
        for id_ in edits_since(before, after):
            tags = before.items[id_].tags | after.items.get(id_, before.items[id_]).tags
            changed |= {id_} if policy.is_safety(tags) and not before.items[id_].passed else set()
        if before.not_run and before.run.version != after.run.version:
            tags_then = source.tags(before.run)
            changed |= {id_ for id_ in before.not_run if policy.is_safety(tags_then[id_])}
    return changed
