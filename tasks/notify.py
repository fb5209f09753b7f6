"""Telling Slack. One message per task, so that a retry never repeats the others."""

from msgspec.structs import replace
from opik_gate.tasks.step import step
from prefect.runtime import flow_run
from prefect.settings import get_current_settings

from opik_gate.errors import Blocked
from opik_gate.nightly.result import Night, NightResult
from opik_gate.slack.blocks import details, digest
from opik_gate.slack.delivery import Slack
from opik_gate.slack.shareable import shareable
from opik_gate.text.secrets import redact
from opik_gate.text.wording import sentences
from opik_gate.verifying.result import Result

_post = step(Slack.post, "notify")


def notify_night(
    slack: Slack, night: Night, refused_secrets: list[Blocked]
) -> tuple[Night, list[NightResult] | None]:
    """Also returns the results whose details were lost, or None if the digest itself was."""
    if refused_secrets and not slack.configured:  # one of them may well be Slack's
        return _undelivered(night, refused_secrets[-1]), None
    if not slack.configured:
        return night, []
    ui = redact(get_current_settings().ui_url or "")
    unsent = None
    try:
        thread = _post(slack, digest(night, ui and f"{ui}/runs/flow-run/{flow_run.id}"))
        unsent = slack.wants_details(night)
        while unsent:
            _post(slack, details(shareable(unsent[0])), thread)
            del unsent[0]
    except Blocked as error:
        return _undelivered(night, error), unsent
    return replace(night, slack="sent"), []


def notify_verdict[R: Result](result: R) -> R:
    try:
        _post(Slack(), details(shareable(result)))
    except Blocked as error:
        return replace(result, notes=[*result.notes, f"{error.reason} {error.next_step}"])
    return result


def _undelivered(night: Night, error: Blocked) -> Night:
    reason = sentences(night.reason, error.reason)
    return replace(night, slack="failed", reason=reason, next_step=error.next_step)
