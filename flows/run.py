from typing import Any

from opik_gate.flows.verify import recorded
from opik_gate.tasks import run as tasks
from opik_gate.tasks.nightly import already_run, verify_suite
from opik_gate.tasks.notify import notify_verdict
from opik_gate.tasks.publish import final_state, publish_verdict, run_name
from opik_gate.tasks.secrets import secrets_from_blocks
from opik_gate.tasks.verify import load_policy
from prefect import flow
from prefect.client.schemas.objects import State
from prefect.runtime import flow_run

from opik_gate.judging.model import JUDGE_KEYS
from opik_gate.running.own_process import OwnProcess
from opik_gate.running.request import RunRequest, config_of
from opik_gate.running.verdict import with_run
from opik_gate.slack.delivery import SECRETS
from opik_gate.verifying.report import outline
from opik_gate.verifying.result import Result
from opik_gate.verifying.steps import no_verdict


@flow(
    name="opik-gate-run",
    description="Run a suite on the checkout's code, and give its verdict. Progress is under Logs.",
    flow_run_name=run_name("run", "suite"),
    persist_result=False,
)
def run(
    suite: str = "",
    project: str = "",
    model: str = "",
    tags: list[str] = [],
    config: list[str] = [],
    variant: str = "",
    must_pass: list[str] = [],
    only: list[str] = [],
    confirm: bool = True,
    post_to_slack: bool = False,
    policy: str = "",
) -> State[Any]:
    """Run a suite on the policy's app, give the run its verdict, and record that.

    Args:
        suite: The test suite's name or link. Empty: the project's only one.
        project: The Opik project that the suite must be in. Empty: any.
        model: The judge. Empty: the policy's, else the baseline's.
        tags: Tags for the run.
        config: More of the run's config, each as KEY=VALUE.
        variant: Keep a history apart under this name, as for one model of several.
        must_pass: Hold unless these items pass. Give each one's id or link, or its trace's.
        only: Try only these items, or those with tag:NAME. It gives no verdict.
        confirm: Repeat doubtful items.
        post_to_slack: Post the verdict to Slack too.
        policy: The policy file's path. Empty: the one this deployment was set up with.
    """
    loaded = target = made = None
    result: Result
    with secrets_from_blocks(*JUDGE_KEYS, *(SECRETS if post_to_slack else ())):
        try:
            request = RunRequest(
                suite=suite.strip(),
                project=project.strip(),
                model=model,
                tags=tags,
                config=config_of(config),
                variant=variant,
                must_pass=must_pass,
                only=only,
                confirm=confirm,
                flow_run=flow_run.id,
            )
            with OwnProcess() as application:
                loaded = load_policy(policy)
                target = tasks.find_target(request, loaded)
                if flow_run.run_count > 1 and already_run(target, flow_run.id):
                    result = recorded(target, verify_suite(target, flow_run.id))
                    result.notes.append("This retry ran nothing. Start a new run for new code.")
                else:
                    plan = tasks.prepare(target, request, application)
                    made, notes = tasks.make_run(target, plan, request, application)
                    result = tasks.verify_run(target, plan, made, request)
        except Exception as error:
            result = no_verdict(error, suite.strip(), loaded, target)
        if target and made is not None:
            result = with_run(result, target, plan, made, notes)
        if post_to_slack:
            result = notify_verdict(result)
    publish_verdict(result, as_present_state=False)
    return final_state(outline(result), result, completed=result.status in ("ship", "done"))
