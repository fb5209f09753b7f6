"""One suite's night: its verdict, what of that is news, and its card."""

import logging
from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import replace
from opik_gate.flows.verify import recorded
from opik_gate.tasks.memory import recall, remember
from opik_gate.tasks.nightly import verify_suite
from opik_gate.tasks.publish import publish_no_verdict, publish_verdict

from opik_gate.errors import Blocked, NothingToVerify
from opik_gate.nightly.result import ListedSuite, NightResult
from opik_gate.nightly.steps import NightlySuite
from opik_gate.slack.memory import Memory
from opik_gate.slack.news import Audience, News, covering, news_of, news_of_deletion
from opik_gate.verifying.steps import no_verdict

log = logging.getLogger(__name__)


class Tonight(Struct, frozen=True, kw_only=True):
    id: str
    scope: str
    audience: Audience
    record: bool
    a_try: bool  # of another policy, which must leave no trace
    names: set[str]  # of the suites that exist
    ran: set[str]  # the ids of those that it set out to run
    not_run: dict[str, Blocked]


def gate(suite: NightlySuite, tonight: Tonight) -> News:
    """A failure is this suite's alone."""
    target, before = suite.target, Memory()
    try:
        before = recall(target.suite.id)
        news = _news(suite, before, tonight)
        if not tonight.a_try:
            remember(target.suite.id, news.until_delivered, unless=before)
    except Exception as error:  # the memory itself failed, and is left as it is
        result = no_verdict(error, target.suite.name, None, target)
        news = news_of(result, False, Memory(), tonight.audience, datetime.now(UTC).date())
        news = replace(news, once_delivered=news.until_delivered)
    if not tonight.a_try:
        _publish(suite, news.outcome, before.name, tonight)
    return news


def remember_delivered(news: dict[str, News], unsent: list[NightResult]) -> None:
    try:
        for suite_id, one in news.items():
            if not any(one.outcome is lost for lost in unsent):
                remember(suite_id, one.once_delivered, unless=one.until_delivered)
    except Blocked as error:
        log.warning("The next nightly may repeat tonight's news. %s", error.reason)


def _news(suite: NightlySuite, before: Memory, tonight: Tonight) -> News:
    if suite.deleted:
        return news_of_deletion(before, tonight.scope)
    target, listed = replace(suite.target, old_baseline=before.old_baseline), False
    id_, name = target.suite.id, target.suite.name
    try:
        if cause := suite.missing or tonight.not_run.get(id_):
            raise cause
        result = verify_suite(target, tonight.id if id_ in tonight.ran else "")
        result = recorded(target, result) if tonight.record else result
    except Exception as error:
        result = no_verdict(error, name, target.policy, None if suite.missing else target)
        listed = isinstance(error, NothingToVerify)
    before = before if suite.missing else covering(before, name, tonight.scope)
    return news_of(result, listed, before, tonight.audience, datetime.now(UTC).date())


def _publish(
    suite: NightlySuite, outcome: NightResult | ListedSuite, old_name: str, tonight: Tonight
) -> None:
    name = suite.target.suite.name
    if old_name and old_name not in tonight.names:
        why = "It was deleted from Opik." if suite.deleted else f"It is now named {name}."
        publish_no_verdict(old_name, "deleted" if suite.deleted else "renamed", why)
    if isinstance(outcome, NightResult):
        log.info("Gated %s: %s", name, outcome.status)
        publish_verdict(outcome, as_present_state=suite.exists)
    elif suite.exists:
        publish_no_verdict(name, "listed", outcome.why)
