"""On a work pool, each suite is run by a flow run of its own. The queue is Prefect's."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import batched
from threading import Event, Thread
from typing import cast
from uuid import UUID

import httpx
from opik_gate.tasks.connection import ask_prefect, this_flow_run
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun, State
from prefect.deployments import run_deployment
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.states import Cancelled, Cancelling, Crashed

from opik_gate.errors import Blocked
from opik_gate.verifying.target import Target

log = logging.getLogger(__name__)

DEPLOYMENT = "opik-gate-nightly-suite/nightly-suite"
_POLL_SECONDS = 2
_SILENT_SECONDS = 300  # Prefect goes on calling a run "running" after its worker is killed
_PAGE = 200
_READ_ITS_LOG = "Open its flow run in Prefect, under tonight's."


def run_on_the_pool(targets: Sequence[Target], night: str, policy: str) -> dict[str, Blocked]:
    """By suite id, why each was not run."""
    waiting: dict[UUID, Target] = {}
    failures: dict[str, Blocked] = {}
    with get_client(sync_client=True) as client:
        try:
            for target in targets:
                waiting[_submit(target, night, policy).id] = target
            heard: dict[UUID, tuple[object, float]] = {}
            while waiting:
                time.sleep(_POLL_SECONDS)
                for id_, failure in _ended(client, waiting, heard):
                    suite = waiting.pop(id_).suite
                    log.info("%s: %s", suite.name, failure.reason if failure else "It was run.")
                    failures |= {suite.id: failure} if failure else {}
        finally:  # nobody would read their results
            for run in _read(client, list(waiting)):
                _set(client, run, Cancelling() if run.infrastructure_pid else Cancelled())
    return failures


@contextmanager
def showing_life(target: Target) -> Iterator[None]:
    """In a suite's flow run, for the nightly that waits for it."""
    run, ending = this_flow_run(), Event()
    assert run

    def beat(client: SyncPrefectClient) -> None:
        while not ending.wait(_patience(target) / 10):
            with suppress(httpx.HTTPError):
                client.update_flow_run(run.id, tags=run.tags)

    with get_client(sync_client=True) as client:
        (heart := Thread(target=beat, args=(client,), daemon=True)).start()
        try:
            yield
        finally:
            ending.set()
            heart.join()


def _submit(target: Target, night: str, policy: str) -> FlowRun:
    """When the night is retried, a suite that is under way or done is not started again."""
    parameters = {"suite_id": target.suite.id, "night": night, "policy": policy}
    for attempt in range(flow_run.run_count):
        start = partial(
            run_deployment,
            DEPLOYMENT,
            parameters=parameters,
            flow_run_name=f"run {target.suite.name:.80}",
            timeout=0,
            idempotency_key=f"{night}-{target.suite.id}-{attempt}",
        )
        try:
            run = cast(FlowRun, ask_prefect(start))
        except ObjectNotFound:
            step = "Deploy the output of `opik-gate prefect-yaml --run`."
            raise Blocked(f"There is no deployment {DEPLOYMENT}.", step) from None
        if not (run.state and run.state.is_final()) or run.state.is_completed():
            break
    return run


def _ended(
    client: SyncPrefectClient, waiting: dict[UUID, Target], heard: dict[UUID, tuple[object, float]]
) -> list[tuple[UUID, Blocked | None]]:
    """`heard` keeps each run's last sign of life, and when we first saw it."""
    runs, now = {run.id: run for run in _read(client, list(waiting))}, time.monotonic()
    for id_, run in runs.items():
        sign = None if run.state and run.state.is_scheduled() else run.updated
        if id_ not in heard or heard[id_][0] != sign:
            heard[id_] = sign, now
    deleted = Blocked("Its flow run was deleted.", "Run the nightly again.")
    ended: list[tuple[UUID, Blocked | None]] = [(id_, deleted) for id_ in waiting.keys() - runs]
    for id_, run in runs.items():
        assert run.state
        if run.state.is_completed():
            ended.append((id_, None))
        elif run.state.name == "Blocked":
            ended.append((id_, Blocked(run.state.message or "", _READ_ITS_LOG)))
        elif run.state.is_final():
            ended.append((id_, Blocked(f"Its flow run ended as {run.state.name}.", _READ_ITS_LOG)))
        elif run.state.is_scheduled():  # it may wait behind ours, or behind someone else's run
            if now - max(at for _, at in heard.values()) > max(
                _SILENT_SECONDS, _limit(waiting[id_])
            ):
                _set(client, run, Cancelled())
                step = "Start another worker, or raise its --limit: the nightly takes a slot too."
                ended.append((id_, Blocked("It was not run: no worker took it.", step)))
        elif now - heard[id_][1] > (
            _patience(waiting[id_]) if run.state.is_running() else _SILENT_SECONDS
        ):
            _set(client, run, Crashed(message="Its worker stopped answering."))
            ended.append((id_, Blocked("Its worker stopped answering.", "Restart that worker.")))
    return ended


def _patience(target: Target) -> float:
    return min(_SILENT_SECONDS, _limit(target))


def _limit(target: Target) -> float:
    return 60 * target.policy.rules.run_timeout_minutes


def _read(client: SyncPrefectClient, ids: list[UUID]) -> Iterator[FlowRun]:
    for some in batched(ids, _PAGE, strict=False):
        these = FlowRunFilter.model_validate({"id": {"any_": some}})
        yield from ask_prefect(partial(client.read_flow_runs, flow_run_filter=these))


def _set(client: SyncPrefectClient, run: FlowRun, state: State[object]) -> None:
    ask_prefect(lambda: client.set_flow_run_state(run.id, state))
