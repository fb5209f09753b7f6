"""Trials through the engine behind `opik.run_tests`.

`run_tests` itself cannot repeat an item, and links each trial to its run with a threshold that
Opik then keeps. So the engine only traces and judges here, and the trials are linked afterwards.
"""

import gc
import logging
import os
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from typing import Any

import opik
from msgspec import Struct

from opik_gate.capturing.model import quiet_sdk
from opik_gate.decision.confirm import Outcomes
from opik_gate.decision.items import TrialOutcome, trial_outcome
from opik_gate.errors import Blocked
from opik_gate.opik_api import wire
from opik_gate.opik_api.client import TRY_AGAIN
from opik_gate.opik_api.sdk import DatasetItem, new_engine
from opik_gate.opik_api.trials import REPEAT_KEY
from opik_gate.running.call import Call
from opik_gate.secrets import redact
from opik_gate.wording import counted

log = logging.getLogger(__name__)

_FLUSH_SECONDS = 120
_PROGRESS_SECONDS = 2
_TRIALS_PER_RECORDING = 500


class MadeTrial(Struct, frozen=True):
    item_id: str
    trace_id: str
    outcome: TrialOutcome
    results: list[dict[str, Any]] = []  # the judge's, as Opik takes them


class Engine:
    def __init__(
        self,
        tests: Mapping[str, tuple[wire.WholeItem, Call]],
        project: str,
        judge: str,
        workers: int,
    ) -> None:
        self._tests, self._judge, self._workers = tests, judge, workers
        self._client = _client(project)
        self._engine = new_engine(self._client, project)
        self._rounds = 0
        self._crashes: set[str] = set()
        self.made: list[MadeTrial] = []

    @contextmanager
    def running(self) -> Iterator[None]:
        thresholds = gc.get_threshold()
        # A collection of all that the SDKs imported would count as the application's latency.
        gc.freeze()
        gc.set_threshold(700, 10, 10)
        with quiet_sdk():
            try:
                yield
            finally:
                self._client.end(_FLUSH_SECONDS)
                gc.set_threshold(*thresholds)
                gc.unfreeze()

    def run_trials(self, counts: Mapping[str, int], repeats: bool) -> Outcomes:
        outcomes: Outcomes = {id_: [] for id_ in counts}
        each = [id_ for id_, count in counts.items() for _ in range(count)]
        if repeats:
            self._rounds += 1
        what = f"Repeating doubtful items, round {self._rounds}" if repeats else "Running the suite"
        log.info("%s: %s", what, counted(len(each), "trial"))
        shown = time.monotonic()
        for start in range(0, len(each), _TRIALS_PER_RECORDING):
            # A judge sees its trial's trace in this recording, which gets slower as it grows.
            with opik.record_traces_locally(self._client), _pool(self._workers) as pool:
                batch = each[start : start + _TRIALS_PER_RECORDING]
                futures = [pool.submit(self._trial, id_, repeats) for id_ in batch]
                for done, future in enumerate(as_completed(futures), start + 1):
                    self.made.append(trial := future.result())
                    outcomes[trial.item_id].append(trial.outcome)
                    if time.monotonic() - shown > _PROGRESS_SECONDS:
                        log.info("%d of %d done", done, len(each))
                        shown = time.monotonic()
        return outcomes

    def _trial(self, item_id: str, repeat: bool) -> MadeTrial:
        item, call = self._tests[item_id]
        trace_ids = []

        def task(_: dict[str, Any]) -> dict[str, Any]:
            trace = opik.opik_context.get_current_trace_data()
            assert trace
            trace_ids.append(trace.id)
            if repeat:
                opik.update_current_trace(metadata={REPEAT_KEY: True})
            return call()

        data = {
            key: value for key, value in item.data.items() if key not in DatasetItem.model_fields
        }
        given = DatasetItem.model_validate(data | {"id": item.id, "evaluators": item.evaluators})
        try:
            [result] = self._engine.run_and_score(
                iter([given]), task, [], None, self._judge, None, {}, 1
            )
        except Exception as error:
            if not trace_ids:
                raise Blocked(
                    f"Opik's SDK could not start a trial: {error!r}.", TRY_AGAIN
                ) from None
            self._report_crash(item_id, error)
            return MadeTrial(item_id, trace_ids[0], "crashed")
        scores = [score for score in result.score_results if not score.scoring_failed]
        passed, failed = {s.name for s in scores if s.value}, any(not s.value for s in scores)
        # With no assertions, not crashing is all that can be asked of it.
        outcome = (
            trial_outcome(frozenset(item.assertions), passed, failed, False)
            if item.assertions
            else "passed"
        )
        results = [
            {"name": s.name, "status": "passed" if s.value else "failed", "reason": s.reason}
            for s in scores
        ]
        return MadeTrial(item_id, trace_ids[0], outcome, results)

    def _report_crash(self, item_id: str, error: Exception) -> None:
        said = redact(f"{type(error).__name__}: {error}")[:300]
        if said not in self._crashes and len(self._crashes) < 10:
            self._crashes.add(said)
            log.warning("Item %s crashed: %s", item_id, said)


def _client(project: str) -> opik.Opik:
    """By default it would upload each span twice, and only the environment can tell it not to."""
    if (setting := "OPIK_LOG_START_TRACE_SPAN") in os.environ:
        return opik.Opik(project_name=project)
    os.environ[setting] = "false"
    try:
        return opik.Opik(project_name=project)
    finally:
        del os.environ[setting]


@contextmanager
def _pool(workers: int) -> Iterator[ThreadPoolExecutor]:
    """On Ctrl-C it starts no more trials, and waits for none."""
    pool = ThreadPoolExecutor(workers)
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
