"""Making trials: calling the application, judging and writing to Opik all overlap."""

import logging
import time
from collections.abc import Mapping
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from datetime import datetime, timedelta
from threading import Semaphore
from typing import Any

import msgspec
from msgspec import Raw, Struct

from opik_gate.decision.items import TrialOutcome, trial_outcome
from opik_gate.judging.checks import as_check
from opik_gate.judging.judge import Judge, Judgement
from opik_gate.opik_api import wire
from opik_gate.opik_api.new_run import RunWriter
from opik_gate.opik_api.sdk import id_helpers
from opik_gate.opik_api.spans import JUDGE_ROOT
from opik_gate.opik_api.trials import REPEAT_KEY, TRIAL_KEY
from opik_gate.running.confirm import Outcomes
from opik_gate.running.interface import Application, Attempt
from opik_gate.running.prepare import Plan
from opik_gate.text.wording import counted

log = logging.getLogger(__name__)

_PROGRESS_SECONDS = 2
_MOST_CRASHES_SHOWN = 10
_WAITING_FOR_THE_JUDGE = 200  # beyond so many, the application waits too


class MadeTrial(Struct, frozen=True):
    item_id: str
    trace_id: str
    outcome: TrialOutcome


class Trials:
    def __init__(self, plan: Plan, application: Application, writer: RunWriter) -> None:
        self._plan, self._application, self._writer = plan, application, writer
        self._judges = ThreadPoolExecutor(plan.workers)
        self._room = Semaphore(plan.workers + _WAITING_FOR_THE_JUDGE)
        self._failure: BaseException | None = None
        self._rounds, self._shown = 0, 0.0
        self._crashes: set[str] = set()
        self.made: list[MadeTrial] = []

    def run(self, counts: Mapping[str, int], repeats: bool) -> Outcomes:
        each = [id_ for id_, count in counts.items() for _ in range(count)]
        self._rounds += repeats
        what = (
            f"Repeating items to rule out chance, round {self._rounds}"
            if repeats
            else "Running the suite"
        )
        log.info("%s: %s", what, counted(len(each), "trial"))
        self._shown = time.monotonic()
        judged: list[Future[MadeTrial]] = []
        limit = self._plan.limit

        def deliver(attempt: Attempt) -> None:
            if not self._room.acquire(timeout=limit.left):
                raise limit.exceeded()
            if self._failure:
                self._room.release()
                raise self._failure
            judged.append(future := self._judges.submit(self._judge, attempt, repeats))
            future.add_done_callback(self._on_judged)
            if time.monotonic() - self._shown > _PROGRESS_SECONDS:
                self._shown = time.monotonic()
                log.info("%s of %s", f"{len(judged):,}", counted(len(each), "trial"))

        self._application.attempt(each, deliver)
        done, waiting = wait(judged, limit.left, FIRST_EXCEPTION)
        if waiting:
            raise next(filter(None, map(Future.exception, done)), None) or limit.exceeded()
        outcomes: Outcomes = {id_: [] for id_ in counts}
        for trial in sorted((one.result() for one in judged), key=lambda one: one.trace_id):
            outcomes[trial.item_id].append(trial.outcome)
        return outcomes

    def close(self) -> None:
        self._judges.shutdown(wait=False, cancel_futures=True)

    def _on_judged(self, future: Future[MadeTrial]) -> None:
        if not future.cancelled():
            self._failure = self._failure or future.exception()
        self._room.release()

    def _judge(self, attempt: Attempt, repeat: bool) -> MadeTrial:
        id_, trace, spans = attempt.item_id, attempt.trace, attempt.spans
        assertions, judgement = self._plan.assertions[id_], Judgement({})
        if attempt.answer:
            judge: Judge = self._plan.judge
            began, safety = time.monotonic(), self._plan.expected[id_].safety
            judgement = judge.decide(
                assertions, attempt.given, attempt.answer, attempt.own_checks, safety
            )
            if judgement.spent:
                span = _judges_span(trace, judgement, time.monotonic() - began)
                spans = [*spans, Raw(msgspec.json.encode(span))]
                trace = trace | {"end_time": span["end_time"]}
        else:
            self._show_crash(id_, msgspec.convert(trace["error_info"], wire.ErrorInfo))

        decided = {a: r for a, r in judgement.rulings.items() if r.passed is not None}
        notes = wire.TrialNotes(
            by_code=[one for one in assertions if as_check(one)],
            by_model=[one for one in assertions if not as_check(one)],
            replayed=attempt.replayed,
            undecided=next((r.reason for r in judgement.rulings.values() if r.passed is None), ""),
        )
        metadata = trace.get("metadata", {}) | {TRIAL_KEY: notes}
        trace = trace | {"metadata": metadata | ({REPEAT_KEY: True} if repeat else {})}
        results = [wire.AssertionResult(a, bool(r.passed), r.reason) for a, r in decided.items()]
        passed = {result.value for result in results if result.passed}
        outcome = trial_outcome(
            frozenset(assertions), passed, len(passed) < len(results), not attempt.answer
        )
        # With no assertions, not crashing is all that can be asked of it.
        made = MadeTrial(
            id_, trace["id"], "passed" if attempt.answer and not assertions else outcome
        )
        self._writer.add(trace, spans, results)
        self.made.append(made)
        return made

    def _show_crash(self, item_id: str, error: wire.ErrorInfo) -> None:
        if error.in_words not in self._crashes and len(self._crashes) < _MOST_CRASHES_SHOWN:
            self._crashes.add(error.in_words)
            log.warning("Item %s crashed: %s", item_id, error.in_words)


def _judges_span(trace: dict[str, Any], judgement: Judgement, seconds: float) -> dict[str, Any]:
    """It follows the application's at once, so that no wait in our queue counts as latency."""
    spent, start = judgement.spent, datetime.fromisoformat(trace["end_time"])
    assert spent
    error = {"exception_type": "ModelFailed", "message": judgement.model_error, "traceback": "-"}
    return {
        "id": id_helpers.generate_id(start),
        "trace_id": trace["id"],
        "project_name": trace["project_name"],
        "source": "experiment",
        "name": JUDGE_ROOT,
        "tags": ["__opik_eval_internal__"],
        "type": "llm",
        "start_time": start,
        "end_time": start + timedelta(seconds=seconds),
        "model": spent.model,
        "provider": spent.provider,
        "usage": dict(spent.usage) or None,
        "total_estimated_cost": spent.cost or None,
        "error_info": error if judgement.model_error else None,
    }
