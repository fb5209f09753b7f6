"""What a run leaves in the Prefect UI: artifacts, events and a state named for its result."""

import logging
import re
from collections.abc import Callable
from hashlib import sha256
from typing import Any

import httpx
from prefect.artifacts import create_markdown_artifact
from prefect.client.schemas.objects import State
from prefect.events import emit_event
from prefect.runtime import flow_run
from prefect.states import Completed, Failed

from opik_gate.reports.markdown import escape, markdown
from opik_gate.reports.outline import Outline, one_line
from opik_gate.verifying import report as verdict
from opik_gate.verifying.result import Result

log = logging.getLogger(__name__)


class NotPassed(Exception):
    """What calling a flow raises when it ends in a failed state. `result` is the whole result."""

    def __init__(self, message: str, result: Any) -> None:
        super().__init__(message, result)
        self.result = result

    def __str__(self) -> str:
        return str(self.args[0])


def publish_report(key: str, outline: Outline) -> None:
    description = f"{outline.badge}: {escape(outline.title)}"
    try:
        create_markdown_artifact(markdown(outline), key, description)
    except httpx.HTTPError as error:  # the result stands, and Slack must still hear it
        log.warning("Prefect did not take the artifact %s: %s", key, type(error).__name__)


def publish_verdict(result: Result) -> None:
    name = result.suite.name if result.suite else "unknown"
    slug = "-".join(re.findall(r"[a-z0-9]+", name.lower()))[:60]
    key = f"verdict-{slug}-{sha256(name.encode()).hexdigest()[:8]}"
    publish_report(key, verdict.outline(result))
    emit_event(
        event=f"opik-gate.verdict.{result.status}",
        resource={"prefect.resource.id": f"opik-gate.{key}", "prefect.resource.name": name},
        payload={
            "status": result.status,
            "suite": name,
            "failed": result.failed,
            "compare_url": result.compare_url,
            "next_step": result.next_step,
        },
    )


def final_state(outline: Outline, result: Any, *, completed: bool) -> State[Any]:
    name = outline.status.title().replace("_", "")
    message = " ".join([outline.title, *outline.facts[:1] * (outline.status == "blocked")])
    if completed:
        return Completed(name=name, message=message, data=result)
    return Failed(
        name=name, message=message, data=NotPassed(f"{outline.status}: {message}", result)
    )


def result_of(state: State[Any]) -> Any:
    """The result of a flow that was called with `return_state=True`, whatever its state."""
    data = state.result(raise_on_failure=False, _sync=True)  # type: ignore[call-overload]
    if isinstance(data, NotPassed):
        return data.result
    if isinstance(data, BaseException):
        raise data
    return data


def run_name(job: str, *parameters: str) -> Callable[[], str]:
    """Names a flow run for the first of these parameters that was filled in."""

    def name() -> str:
        given = (one_line(flow_run.parameters.get(key) or "", 60) for key in parameters)
        return f"{job} {next(filter(None, given), '')}".strip()

    return name
