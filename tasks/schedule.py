"""One nightly at a time, and one for all the nights that were missed."""

from filelock import BaseFileLock, FileLock
from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.context import FlowRunContext
from prefect.settings import get_current_settings

_LONGEST_WAIT_SECONDS = 3600


def one_at_a_time() -> BaseFileLock:
    """The deployment's limit covers its own runs; this also covers a command typed beside it.

    The system frees a file lock when its holder dies, which a Prefect slot does not promise.
    """
    return FileLock(get_current_settings().home / "opik-gate-nightly.lock", _LONGEST_WAIT_SECONDS)


def overtaken() -> bool:
    """Whether this is a late scheduled run, and another has done its work since it was due."""
    run = (context := FlowRunContext.get()) and context.flow_run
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
        return any(
            other.auto_scheduled for other in client.read_flow_runs(flow_run_filter=since_due)
        )
