from datetime import UTC, datetime
from typing import Any

from opik_gate.tasks import nightly as tasks
from opik_gate.tasks.notify import notify_night
from opik_gate.tasks.publish import final_state, publish_report
from opik_gate.tasks.schedule import one_at_a_time, overtaken
from opik_gate.tasks.secrets import secrets_from_blocks
from opik_gate.tasks.verify import load_policy
from prefect import flow
from prefect.client.schemas.objects import State
from prefect.states import Completed
from prefect.task_runners import ThreadPoolTaskRunner

from opik_gate.nightly.report import outline
from opik_gate.nightly.result import Audience, Listed, NightResult, could_not_run, night_of
from opik_gate.slack.delivery import SECRETS, Slack

SUITES_AT_ONCE = 6


@flow(
    flow_run_name=lambda: f"nightly {datetime.now(UTC):%Y-%m-%d}",
    task_runner=ThreadPoolTaskRunner(max_workers=SUITES_AT_ONCE),
    persist_result=False,
)
def nightly(
    projects: list[str] = [],
    suites: list[str] = [],
    policy: str = "",
    record: bool = False,
    wait: int = 180,
) -> State[Any]:
    """Verify every suite against its standing baseline, and tell Slack.

    Args:
        projects: Only the suites of these Opik projects. Empty: the whole workspace.
        suites: Only the suites with these names. Empty: all of them.
        policy: The policy file's path. Empty: the one this deployment was set up with.
        record: Write each verdict into its candidate's config in Opik.
        wait: The most seconds to wait for Opik to catch up with a fresh run.
    """
    projects, suites = ([name.strip() for name in names] for names in (projects, suites))
    with one_at_a_time(), secrets_from_blocks(*SECRETS):
        if overtaken():
            return Completed(name="Skipped", message="Another run has covered this late one.")
        slack, checked = Slack(), []
        audience: Audience = "slack" if slack.configured else "terminal"
        try:
            loaded = load_policy(policy)
            fleet = tasks.find_suites(projects, suites)
            checked = tasks.gate_suites(tasks.Tonight(fleet, loaded, audience, record, wait))
            night = night_of(
                [one.outcome for one in checked if isinstance(one.outcome, NightResult)],
                [one.outcome for one in checked if isinstance(one.outcome, Listed)],
            )
        except Exception as error:
            night = could_not_run(error)
        night, unsent = notify_night(slack, night)
        if unsent is not None:
            tasks.confirm_delivery(checked, unsent, audience)
    report = outline(night)
    publish_report("nightly", report)
    if night.slack == "failed":
        report.status = "not_delivered"
    return final_state(report, night, completed=night.reason is None)
