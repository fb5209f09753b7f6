"""What makes a plain step a task."""

import logging
import os
from collections.abc import Callable
from functools import wraps
from typing import Any

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.context import FlowRunContext
from prefect.logging.handlers import APILogHandler

from opik_gate.errors import Blocked, as_blocked, worth_retrying
from opik_gate.text.secrets import redact

RETRIES = 3
_FIRST_DELAY = float(os.environ.get("OPIK_GATE_RETRY_SECONDS") or 3)
_progress = logging.getLogger("opik_gate")
_progress.setLevel(logging.INFO)
_to_the_runs_log = APILogHandler()
_to_the_runs_log.addFilter(lambda _: FlowRunContext.get() is not None)
_progress.addHandler(_to_the_runs_log)


def _without_traceback(record: logging.LogRecord) -> bool:
    """A blocker names its own cause, and a traceback would make it look like a bug."""
    error = record.exc_info and record.exc_info[1]
    if isinstance(error, Blocked) and not error.reason.startswith("Unexpected"):
        record.msg, record.args, record.exc_info = error.reason, (), None
    return True


logging.getLogger("prefect.task_runs").addFilter(_without_traceback)


def step[**P, R](work: Callable[P, R], name: str = "", run_name: str | None = None) -> Task[P, R]:
    @wraps(work)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return work(*args, **kwargs)
        except Exception as error:
            # Prefect stores the whole chain of an exception, and a library's text may hold a key.
            cause = as_blocked(error)
            cause.reason = redact(cause.reason)
            raise cause.with_traceback(error.__traceback__) from None

    return Task(
        guarded,
        name=name or work.__name__.replace("_", " "),
        task_run_name=run_name,
        retries=RETRIES,
        retry_delay_seconds=[_FIRST_DELAY, _FIRST_DELAY * 3, _FIRST_DELAY * 9],
        retry_condition_fn=_passing_fault,
        # A cached or persisted read would be a stale one.
        cache_policy=NO_CACHE,
        persist_result=False,
    )


def suite_step[**P, R](work: Callable[P, R]) -> Task[P, R]:
    """Its runs are named for their suite too, since a nightly has many of each."""
    name = work.__name__.replace("_", " ")
    return step(work, name, name + ": {target.suite.name:.80}")


def _passing_fault(_task: Any, _run: Any, state: State[Any]) -> bool:
    return worth_retrying(state.data)
