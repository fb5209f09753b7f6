from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace
from opik_gate.flows.nightly_news import Tonight, gate, remember_delivered
from opik_gate.flows.nightly_suite import run_suites
from opik_gate.tasks import nightly as tasks
from opik_gate.tasks.connection import given_up_on, is_deployed
from opik_gate.tasks.memory import covered_by
from opik_gate.tasks.notify import notify_night
from opik_gate.tasks.publish import card_key, final_state, publish_report
from opik_gate.tasks.schedule import one_at_a_time, overtaken
from opik_gate.tasks.secrets import secrets_from_blocks
from opik_gate.tasks.verify import is_another_policy, load_policy
from prefect import flow
from prefect.client.schemas.objects import State
from prefect.runtime import flow_run
from prefect.states import Completed

from opik_gate.errors import Blocked
from opik_gate.nightly.report import outline
from opik_gate.nightly.result import Night, could_not_run, night_of
from opik_gate.nightly.steps import SUITES_AT_ONCE, check_one_project, scope_of
from opik_gate.nightly.tonight import can_be_run, check_there_is_an_app
from opik_gate.opik_api.concurrency import in_parallel
from opik_gate.slack.delivery import SECRETS, Slack
from opik_gate.slack.news import Audience

# Prefect would now spend minutes on sending its logs and final state. The command leaves instead.
when_prefect_has_gone = ContextVar[Callable[[Night], None]]("leave", default=lambda night: None)


@flow(
    name="opik-gate-nightly",
    description="Run and verify every suite on the main branch, and tell Slack.",
    flow_run_name=lambda: f"nightly {datetime.now(UTC):%Y-%m-%d}",
    persist_result=False,
)
def nightly(
    projects: list[str] = [],
    suites: list[str] = [],
    policy: str = "",
    record: bool = False,
    wait: int = 180,
    run: bool = False,
    pull: bool = False,
    all_projects: bool = False,
) -> State[Any]:
    """Give every suite its verdict on the main branch, and tell Slack.

    Args:
        projects: Only the suites of these Opik projects. Empty: the whole workspace.
        suites: Only the suites with these names. Empty: all of them.
        policy: The policy file's path. Empty: the one this deployment was set up with. With
            another, the night is only a try: it runs, records and posts nothing.
        record: Write each verdict onto its candidate in Opik.
        wait: The most seconds to wait for Opik to catch up with a fresh run.
        run: First run each suite that has an app. Otherwise its newest run is verified.
        pull: First fast-forward the checkout.
        all_projects: Run or record even if the suites are in several projects.
    """
    projects, suites = ([name.strip() for name in names] for names in (projects, suites))
    with secrets_from_blocks(*SECRETS) as refused, ExitStack() as stack:
        slack, news, a_try = Slack(), {}, False
        try:
            a_try = is_another_policy(policy)
            if a_try and (run or pull or record) and not is_deployed():
                raise Blocked(
                    "--run, --pull and --record need the repository's own policy.",
                    "Leave them out to try this one, or name it in OPIK_GATE_POLICY instead.",
                )
            run, pull, record = (wanted and not a_try for wanted in (run, pull, record))
            stack.enter_context(one_at_a_time())
            if overtaken():
                return Completed(name="Skipped", message="Another run has covered this late one.")
            if pull:
                tasks.pull()
            audience: Audience = "slack" if slack.configured else "terminal"
            loaded, scope = load_policy(policy), scope_of(projects, suites, audience)
            if run:
                check_there_is_an_app(loaded.rules)
            found = tasks.find_suites(projects, suites, loaded, wait, covered_by(scope))
            targets = [one.target for one in found if one.exists]
            if (run or record) and not (projects or suites or all_projects):
                check_one_project(target.suite for target in targets)
            to_run = [target for target in targets if run and can_be_run(target)]
            tonight = Tonight(
                id=flow_run.id,
                scope=scope,
                audience=audience,
                record=record,
                a_try=a_try,
                names={target.suite.name for target in targets},
                ran={target.suite.id for target in to_run},
                not_run=run_suites(to_run, flow_run.id, policy) if to_run else {},
            )
            each = in_parallel(lambda one: gate(one, tonight), found, SUITES_AT_ONCE)
            news = {one.target.suite.id: said for one, said in zip(found, each, strict=True)}
            night = night_of([one.outcome for one in each])
        except Exception as error:
            night = could_not_run(error)
        if a_try:
            night = replace(night, slack="not_sent")
        else:
            night, unsent = notify_night(slack, night, refused)
            if unsent is not None:
                remember_delivered(news, unsent)
    card = card_key("nightly", " ".join(sorted(projects))) if projects else "nightly"
    return _ended(night, card=None if suites or a_try else card)


def _ended(night: Night, card: str | None) -> State[Any]:
    report = outline(night)
    if not publish_report(report, card) and given_up_on():
        when_prefect_has_gone.get()(night)
    worked = night.reason is None and {one.status for one in night.results} != {"blocked"}
    if night.slack == "failed":
        report.status = "not_delivered"
    elif worked and night.status not in ("ship", "idle"):
        report.status = "reported"  # a completed state is green, which a hold must not look
    return final_state(report, night, completed=worked)
