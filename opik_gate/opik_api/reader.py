"""Opik's answers to the decision's questions about one suite."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from functools import cache
from importlib import import_module

from msgspec.structs import replace

from opik_gate.decision.baseline import ChosenRuns
from opik_gate.decision.figures import Spans, TraceSpans
from opik_gate.decision.items import Item, Reading, Trial
from opik_gate.decision.runs import Run, Suite
from opik_gate.errors import TracesDeleted
from opik_gate.loading.figures import needs_spans, older_runs, samples
from opik_gate.loading.items import runs_to_read_whole
from opik_gate.opik_api import rows, spans, wire
from opik_gate.opik_api.client import Opik
from opik_gate.opik_api.concurrency import in_parallel, side_by_side
from opik_gate.opik_api.traces import exception_of
from opik_gate.opik_api.trials import NOT_IN_ITS_VERSION, ItemFormat
from opik_gate.opik_api.versions import get_version, item_count, item_tags
from opik_gate.policy.model import Policy

log = logging.getLogger(__name__)

SAMPLE_ITEMS = 500
_USUAL_MOST_TRIALS = 5  # of one item in one run
# On a real Opik a query for one item takes about as long as returning this many trials.
_TRIALS_PER_QUERY_TIME = 2500


class SuiteReader:
    """Asks Opik each thing once. `known` are readings that an earlier step took."""

    cheap_trials = 600

    def __init__(
        self, opik: Opik, suite: Suite, policy: Policy, known: Iterable[Reading] = ()
    ) -> None:
        self._opik, self._suite, self._policy = opik, suite, policy
        self.readings = {reading.run.id: reading for reading in known}
        self._samples: dict[str, Reading] = {}
        self._spans: dict[tuple[str, int], Spans] = {}
        self._judges: dict[str, str | None] = {}
        self._version = cache(lambda name: get_version(opik, suite, name))
        self._count = cache(lambda name: item_count(opik, suite, self._version(name)))
        self._tags = cache(lambda name: item_tags(opik, suite, self._version(name)))
        self._exception = cache(lambda trace_id: exception_of(opik, trace_id))

    def read(self, runs: Sequence[Run]) -> list[Reading]:
        self.read_again([run for run in runs if run.id not in self.readings])
        return [replace(self.readings[run.id], run=run) for run in runs]

    def read_again(self, runs: Sequence[Run]) -> None:
        # Asked for runs of two versions, Opik shows only the newer one's form of each item.
        by_version: dict[str | None, dict[str, Run]] = {}
        for run in runs:
            by_version.setdefault(run.version, {})[run.id] = run
        groups = [part for group in by_version.values() for part in _parts([*group.values()])]
        for readings in in_parallel(self._read_version, groups):
            self.readings |= {reading.run.id: reading for reading in readings}

    def read_items(self, runs: Sequence[Run], item_ids: Set[str], of: Run) -> list[Reading]:
        found, parts = dict(self.readings), _parts([r for r in runs if r.id not in self.readings])
        for readings in in_parallel(lambda part: self._look_up(part, item_ids, of), parts, 2):
            found |= {one.run.id: replace(one, whole=False) for one in readings}
        return [replace(found[run.id], run=run) for run in runs]

    def sample(self, run: Run) -> Reading:
        if run.id in self.readings or run.judged_items <= SAMPLE_ITEMS:
            return self.read([run])[0]
        if run.id not in self._samples:
            convert = self._format(run).item
            self._samples[run.id] = rows.first_rows(self._opik, run, SAMPLE_ITEMS, convert)
        return self._samples[run.id]

    def tags(self, run: Run) -> Mapping[str, frozenset[str]]:
        return self._tags(run.version)

    def tags_since(self, run: Run) -> Mapping[str, frozenset[str]]:
        latest = self._suite.latest_version
        return {} if run.version in (latest, None) else self._tags(latest)

    def spans(self, readings: Sequence[Reading], insist: bool) -> list[Spans]:
        def of_run(reading: Reading) -> Spans:
            whole = reading.run.id, len(self.readings.get(reading.run.id, reading).items)
            # The whole run's spans will do for a sample, but not the reverse.
            key = whole if whole in self._spans else (reading.run.id, len(reading.items))
            if key not in self._spans:
                self._spans[key] = spans.read_trial_spans(self._opik, reading)
            if insist:
                self._spans[key] = spans.search_for_missing(self._opik, reading, self._spans[key])
            if model := spans.judge_model(self._spans[key].values()):
                self._judges[reading.run.id] = model
            return self._spans[key]

        def if_any(reading: Reading) -> Spans:
            with suppress(TracesDeleted):
                return of_run(reading)
            return {}

        distinct = {reading.run.id: reading for reading in readings}
        found = in_parallel(of_run if insist else if_any, distinct.values())
        by_run = dict(zip(distinct, found, strict=True))
        return [by_run[reading.run.id] for reading in readings]

    def read_ahead(self, choice: ChosenRuns) -> None:
        """What every verdict asks for, in fewer queries and side by side instead of in turn."""
        policy, oldest = self._policy, older_runs(choice, self._policy.min_items)[:1]
        small = [run for run in oldest if run.judged_items <= SAMPLE_ITEMS]

        def measure(readings: Sequence[Reading]) -> None:
            if needs_spans(policy):
                self.spans([reading for reading in readings if reading.items], insist=False)

        def both() -> None:
            old, new, *_ = self.read(runs_to_read_whole(choice, policy, self) + small)
            measure([*samples(choice, old, new, policy, self), *self.read(small)])

        side_by_side(
            both,
            lambda: measure([self.sample(run) for run in oldest if run not in small]),
            lambda: import_module("scipy.special"),  # while we would only be waiting
        )

    def read_spans_ahead(self, readings: Sequence[Reading]) -> None:
        """For a replay of many runs, since Opik allows 30 span reads a minute."""
        found = spans.read_small_runs(self._opik, readings)
        for reading in readings:
            if reading.run.id in found:
                self._spans[reading.run.id, len(reading.items)] = found[reading.run.id]

    def judge_model(self, reading: Reading) -> str | None:
        run = reading.run
        if run.judge_model or reading.needed_no_model:
            return run.judge_model
        if run.id not in self._judges and (run.id, len(reading.items)) not in self._spans:
            with suppress(TracesDeleted):
                self._judges[run.id] = spans.read_judge_model(self._opik, reading)
        return self._judges.get(run.id)

    def judge_error(self, reading: Reading, trial: Trial) -> str:
        """TypeScript's SDK logs it as the assertion's reason, and Python's on a span."""
        if trial.reason or not trial.traced:
            return trial.reason
        known = self._spans.get((reading.run.id, len(reading.items)))
        if known is not None:
            return known.get(trial.trace_id, TraceSpans()).judge_error
        with suppress(TracesDeleted):
            return spans.read_one_trial(self._opik, reading, trial).judge_error
        return ""

    def exceptions(self, trace_ids: Sequence[str]) -> list[str]:
        return in_parallel(self._exception, trace_ids)

    def _format(self, run: Run) -> ItemFormat:
        scores = self._policy.scores if self._suite.plain else {}
        return ItemFormat(self._version(run.version), self._policy.subgroup_key, scores)

    def _read_version(self, runs: list[Run]) -> list[Reading]:
        version, convert = runs[0].version, self._format(runs[0]).item
        if (items := max(run.judged_items for run in runs)) >= 2000:
            log.info("Reading %s items of %s", f"{items:,}", ", ".join(r.name for r in runs[:2]))
        # With few of its items judged, that number would make the pages needlessly small.
        items = max(items, max(run.trial_count for run in runs) // _USUAL_MOST_TRIALS)
        count, readings = side_by_side(
            lambda: self._count(version), lambda: rows.all_rows(self._opik, runs, items, convert)
        )
        for number, reading in enumerate(readings):
            stored = (item.test.stored_data for item in reading.items.values())
            if sum(data != NOT_IN_ITS_VERSION for data in stored) < count:
                not_run = frozenset(self._tags(version).keys() - reading.items.keys())
                readings[number] = replace(reading, not_run=not_run)
        return list(readings)

    def _look_up(self, runs: list[Run], item_ids: Set[str], of: Run) -> list[Reading]:
        """Asking for `of` too makes each row its version's, and shows that the reply is sound."""
        asked, format = [*runs, of], self._format(of)
        alike = {run.id for run in asked if run.version == of.version}

        def convert(row: wire.Item, trials: list[wire.Trial]) -> Item:
            return (format.item if trials[0].experiment_id in alike else format.earlier_item)(
                row, trials
            )

        def one_item(item_id: str) -> dict[str, Item]:
            return rows.one_row(self._opik, asked, item_id, convert)

        if (len(item_ids) - 1) * _TRIALS_PER_QUERY_TIME < sum(run.trial_count for run in asked):
            found = in_parallel(one_item, sorted(item_ids))
            if all(of.id in row for row in found):
                by_run = {run.id: [row[run.id] for row in found if run.id in row] for run in runs}
                return [Reading(run, {item.id: item for item in by_run[run.id]}) for run in runs]
        return rows.all_rows(self._opik, asked, of.judged_items, convert, item_ids)[:-1]


def _parts(runs: list[Run]) -> Iterator[list[Run]]:
    for start in range(0, len(runs), rows.RUNS_PER_QUERY):
        yield runs[start : start + rows.RUNS_PER_QUERY]
