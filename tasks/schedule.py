"""One nightly at a time, and one for all the nights that were missed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from opik_gate.tasks.connection import ask_prefect, this_flow_run
from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.settings import get_current_settings

from opik_gate.errors import Blocked

LONGEST_WAIT_SECONDS = 3600


@contextmanager
def one_at_a_time() -> Iterator[None]:
    """The deployment's limit covers its own runs; this also covers a command typed beside it.

    The system frees a file lock when its holder dies, which a Prefect slot does not promise.
    """
    lock = FileLock(get_current_settings().home / "opik-gate-nightly.lock")
    try:
        # A worker's home may be read-only, and the worst that no lock can do is repeat a message.
        Path(lock.lock_file).touch()
    except OSError:
        yield
        return
    try:
        lock.acquire(LONGEST_WAIT_SECONDS)
    except Timeout:
        raise Blocked(
            f"Another nightly on this machine has held {lock.lock_file} for too long.",
            "Stop that process, and run the nightly again.",
        ) from None
    try:
        yield
    finally:
        lock.release()


def overtaken() -> bool:
    """Whether this is a late scheduled run, and another has done its work since it was due."""
    run = this_flow_run()
    if not (run and run.auto_scheduled):
        return False
    since_due = FlowRunFilter.model_validate(
        {
            "deployment_id": {"any_": [run.deployment_id]},
            "start_time": {"after_": run.expected_start_time},
            "state": {"type": {"any_": ["COMPLETED"]}, "name": {"not_any_": ["Skipped"]}},
        }
    )
    with get_client(sync_client=True) as client:
        others = ask_prefect(lambda: client.read_flow_runs(flow_run_filter=since_due))
    return any(other.auto_scheduled for other in others)
