"""What a run leaves in the Prefect UI: artifacts, events and a state named for its result."""

import logging
import re
from collections.abc import Callable
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any

from opik_gate.tasks.connection import ask_prefect
from prefect import get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.client.schemas.objects import State
from prefect.events import emit_event
from prefect.runtime import flow_run
from prefect.states import Completed, Failed

from opik_gate.errors import Blocked
from opik_gate.reports.markdown import escape, markdown
from opik_gate.reports.outline import Outline, one_line
from opik_gate.text.wording import sentences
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


def _no_crash_report(record: logging.LogRecord) -> bool:
    """Prefect logs every failed state as an unexpected exception, though a hold is none."""
    return not (record.exc_info and isinstance(record.exc_info[1], NotPassed))


for _name in ("prefect.flow_runs", "prefect.engine"):
    logging.getLogger(_name).addFilter(_no_crash_report)


def publish_report(outline: Outline, card: str | None = None) -> bool:
    """On this run. With `card`, it also becomes what the Artifacts page shows under that name.

    False if Prefect did not take it.
    """
    text, description = markdown(outline), f"{outline.badge}: {escape(outline.title)}"
    if card:  # the date that Prefect shows on it is that of its first version
        description += f" (as of {datetime.now(UTC):%Y-%m-%d %H:%M} UTC)"
    try:
        ask_prefect(lambda: create_markdown_artifact(text, card, description))
    except Blocked as error:  # the result stands, and Slack must still hear it
        log.warning("The report was not kept. %s", error.reason)
        return False
    return True


def card_key(kind: str, name: str) -> str:
    slug = "-".join(re.findall(r"[a-z0-9]+", name.lower()))[:60]
    return f"{kind}-{slug}-{sha256(name.encode()).hexdigest()[:8]}"


def publish_no_verdict(suite: str, status: str, why: str) -> None:
    """Or the suite's card would go on showing its last verdict."""
    outline = Outline(status=status, title=one_line(suite, 80), facts=[one_line(why, 300)])
    publish_report(outline, card_key("verdict", suite))


def publish_verdict(result: Result, as_present_state: bool) -> None:
    name = result.suite.name if result.suite else "unknown"
    key = card_key("verdict", name)
    publish_report(verdict.outline(result), key if as_present_state else None)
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
    cause = outline.facts[0] if outline.facts and not (completed or outline.lines) else None
    if cause and isinstance(result, Result):  # automations pass a state's message on to Slack
        cause = result.without_quote
    step = outline.next_step and ": ".join(
        filter(None, ["Next", outline.next_step, outline.next_url])
    )
    message = sentences(f"{outline.title}.", cause, step)
    get_run_logger().info("%s: %s", outline.badge, message)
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
