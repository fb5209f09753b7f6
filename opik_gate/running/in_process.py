"""Calling the application in this process, a trial at a time on each worker."""

import gc
import logging
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from queue import SimpleQueue
from types import ModuleType
from typing import Any, Self

import msgspec
from msgspec import Raw

from opik_gate.errors import Blocked
from opik_gate.judging.own_checks import load_own_checks, run_own_checks
from opik_gate.running import open_telemetry
from opik_gate.running.call import calls_for
from opik_gate.running.conversation import Conversation
from opik_gate.running.interface import Attempt, Setup
from opik_gate.running.loading import app_for, load_app
from opik_gate.running.tools.replay import Toolbox
from opik_gate.running.tools.rewrite import intercept
from opik_gate.running.tracing import Tracer
from opik_gate.text.chat import valid_unicode
from opik_gate.text.secrets import redact
from opik_gate.users_code import MainThread, Worker, marked

_FLUSH_SECONDS = 60


class InProcess(ExitStack):
    def __enter__(self) -> Self:
        self.enter_context(marked())
        return self

    def load(self, setup: Setup) -> set[str]:
        app = load_app(setup.app)
        self._items, self._parts = {item.id: item for item in setup.items}, setup.answer_parts
        self._calls = {i.id: calls_for(app_for(app, i), i, setup.withhold) for i in setup.items}
        self._own_checks = {id_: load_own_checks(one) for id_, one in setup.own_checks.items()}
        self._tools = Toolbox(setup.tools)
        self._tools.intercepted = intercept(list(setup.tools.by_key.values()), setup.app, app)
        self.enter_context(self._tools.in_use())
        self._tracer = Tracer(setup.project, None if setup.tools.others_run else self._tools.notice)
        self.enter_context(self._tracer.as_global_client())
        self._providers = self.enter_context(open_telemetry.joined(self._tracer))
        self._here = (
            MainThread(setup.timeout) if setup.workers == 1 and MainThread.is_free() else None
        )
        self._pool = self.enter_context(ThreadPoolExecutor(setup.workers))
        self._idle: SimpleQueue[Worker] = SimpleQueue()
        for _ in range(setup.workers):
            self._idle.put(worker := Worker(setup.timeout))
            self.callback(worker.close)
        self.callback(self._pool.shutdown, wait=False, cancel_futures=True)
        self.enter_context(_undisturbed())
        modules = (one for one in list(sys.modules.values()) if type(one) is ModuleType)
        return {file for one in modules if isinstance(file := vars(one).get("__file__"), str)}

    def attempt(self, item_ids: Sequence[str], deliver: Callable[[Attempt], None]) -> None:
        def on_a_worker(item_id: str) -> None:
            worker = self._here or self._idle.get()
            try:
                attempt = copy_context().run(self._attempt, item_id, worker)
            finally:
                if worker is not self._here:
                    self._idle.put(worker)
            if not self._stopped:
                deliver(attempt)

        self._stopped = False
        if self._here:
            for item_id in item_ids:
                on_a_worker(item_id)
            return
        trials = [self._pool.submit(copy_context().run, on_a_worker, id_) for id_ in item_ids]
        try:
            for trial in as_completed(trials):
                trial.result()
        except BaseException:
            self._stopped = True
            self._pool.shutdown(wait=False, cancel_futures=True)
            raise

    def finish(self) -> None:
        self._tracer.flush(_FLUSH_SECONDS)
        for provider in self._providers:
            provider.force_flush()

    def _attempt(self, item_id: str, worker: Worker) -> Attempt:
        if self._tools.fault:
            raise self._tools.fault
        calls, answer = self._calls[item_id], None
        data, given = self._items[item_id].data | {"id": item_id}, calls[-1].given
        with self._tracer.trial(data) as (recording, trace, span), self._tools.trial() as tools:
            conversation = Conversation(worker, recording, tools)
            try:
                answer = conversation.play(calls, self._parts)
                trace.output = {"input": answer.context(given), "output": answer.output}
            except Blocked as error:
                about = "" if error is self._tools.fault else f"Item {item_id}: "
                raise Blocked(about + error.reason, error.next_step, error.quote) from None
            except Exception as error:
                trace.output, trace.error_info = None, _error_info(error)
                span.error_info = trace.error_info
        own = self._own_checks.get(item_id, {})
        rulings = run_own_checks(own, given, answer, worker) if answer else {}
        record, spans = recording.trace_and_spans()
        in_project = {"project_name": self._tracer.project_name}
        return Attempt(
            item_id=item_id,
            trace=record | in_project,
            spans=[Raw(msgspec.json.encode(one | in_project)) for one in spans],
            given=given,
            answer=answer,
            own_checks=rulings,
            replayed=sorted(conversation.replayed),
        )


def _error_info(error: Exception) -> Any:
    said = {"message": str(error), "traceback": "".join(traceback.format_exception(error))}
    hidden = {name: redact(valid_unicode(text)) for name, text in said.items() if text}
    return {"exception_type": type(error).__name__} | hidden


@contextmanager
def _undisturbed() -> Iterator[None]:
    """Opik's SDK logs the application's errors, which can quote a key. And collecting the garbage
    among all that was imported would count as the application's latency."""
    log = logging.getLogger("opik")
    level = log.level
    log.setLevel(logging.CRITICAL)
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        log.setLevel(level)
