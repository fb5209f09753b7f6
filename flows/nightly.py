import logging
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace
from opik_gate.flows.verify import verify_target
from opik_gate.tasks.connection import given_up_on
from opik_gate.tasks.memory import recall, remember
from opik_gate.tasks.nightly import find_suites
from opik_gate.tasks.notify import notify_night
from opik_gate.tasks.publish import final_state, publish_report, publish_verdict
from opik_gate.tasks.schedule import one_at_a_time, overtaken
from opik_gate.tasks.secrets import secrets_from_blocks
from opik_gate.tasks.verify import load_policy
from prefect import flow
from prefect.client.schemas.objects import State
from prefect.states import Completed

from opik_gate.concurrency import in_parallel
from opik_gate.errors import Blocked, NothingToVerify
from opik_gate.nightly.report import outline
from opik_gate.nightly.result import Night, NightResult, could_not_run, night_of
from opik_gate.nightly.steps import SUITES_AT_ONCE, NightlySuite
from opik_gate.slack.delivery import SECRETS, Slack
from opik_gate.slack.memory import Memory
from opik_gate.slack.news import Audience, News, news_of
from opik_gate.verifying.steps import no_verdict

log = logging.getLogger(__name__)
# Prefect would now spend minutes on sending its logs and final state. The command leaves instead.
when_prefect_has_gone = ContextVar[Callable[[Night], None]]("leave", default=lambda night: None)


@flow(
    name="opik-gate-nightly",
    description="Verify every suite's newest run of the main branch, and tell Slack.",
    flow_run_name=lambda: f"nightly {datetime.now(UTC):%Y-%m-%d}",
    persist_result=False,
)
def nightly(
    projects: list[str] = [],
    suites: list[str] = [],
    policy: str = "",
    record: bool = False,
    wait: int = 180,
) -> State[Any]:
    """Verify every suite's newest run of the main branch, and tell Slack.

    Args:
        projects: Only the suites of these Opik projects. Empty: the whole workspace.
        suites: Only the suites with these names. Empty: all of them.
        policy: The policy file's path. Empty: the one this deployment was set up with.
        record: Write each verdict onto its candidate in Opik.
        wait: The most seconds to wait for Opik to catch up with a fresh run.
    """
    projects, suites = ([name.strip() for name in names] for names in (projects, suites))
    with secrets_from_blocks(*SECRETS) as refused, ExitStack() as stack:
        slack, news = Slack(), {}
        try:
            stack.enter_context(one_at_a_time())
            if overtaken():
                return Completed(name="Skipped", message="Another run has covered this late one.")
            found = find_suites(projects, suites, load_policy(policy), wait)
            audience: Audience = "slack" if slack.configured else "terminal"
            each = in_parallel(lambda one: _gate(one, record, audience), found, SUITES_AT_ONCE)
            news = {one.target.suite.id: said for one, said in zip(found, each, strict=True)}
            night = night_of([one.outcome for one in each])
        except Exception as error:
            night = could_not_run(error)
        night, unsent = notify_night(slack, night, refused)
        if unsent is not None:
            _remember_delivered(news, unsent)
    report = outline(night)
    kept = publish_report(report, card=None if projects or suites else "nightly")
    if not kept and given_up_on():
        when_prefect_has_gone.get()(night)
    if night.slack == "failed":
        report.status = "not_delivered"
    elif night.reason is None and night.status not in ("ship", "idle"):
        report.status = "reported"  # a completed state is green, which a hold must not look
    return final_state(report, night, completed=night.reason is None)


def _gate(suite: NightlySuite, record: bool, audience: Audience) -> News:
    """One suite's night. Its failure is its alone."""
    target, today = suite.target, datetime.now(UTC).date()
    name, listed = target.suite.name, False
    try:
        before = recall(target.suite.id)
        try:
            if suite.missing:
                raise suite.missing
            result = verify_target(replace(target, old_baseline=before.old_baseline), record)
        except Exception as error:
            result = no_verdict(error, name, target.policy, None if suite.missing else target)
            listed = isinstance(error, NothingToVerify)
        news = news_of(result, listed, before, audience, today)
        remember(target.suite.id, news.until_delivered, unless=before)
    except Exception as error:  # the memory itself failed, and is left as it is
        news = news_of(no_verdict(error, name, None, target), False, Memory(), audience, today)
        news = replace(news, once_delivered=news.until_delivered)
    if isinstance(news.outcome, NightResult):
        log.info("Gated %s: %s", name, news.outcome.status)
        publish_verdict(news.outcome, as_present_state=not suite.missing)
    return news


def _remember_delivered(news: dict[str, News], unsent: list[NightResult]) -> None:
    try:
        for suite_id, one in news.items():
            if not any(one.outcome is lost for lost in unsent):
                remember(suite_id, one.once_delivered, unless=one.until_delivered)
    except Blocked as error:
        log.warning("The next nightly may repeat tonight's news. %s", error.reason)
