"""The commands that use Prefect: nightly, doctor, serve, prefect-yaml and demo."""

import os
from typing import Annotated, cast

from typer import BadParameter, Option

from opik_gate.cli.options import (
    DEFAULT_CRON,
    AllProjects,
    Cron,
    Format,
    NoRecord,
    Policy,
    Projects,
    Pull,
    Record,
    Run,
    Suites,
    Timezone,
    Wait,
    text,
)
from opik_gate.cli.output import finish, or_blocked, write
from opik_gate.cli.signals import terminated_as_interrupted

_PREFECT_DEFAULTS = {
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "DO_NOT_TRACK": "1",
    # With no server configured, Prefect starts a temporary one on its usual database.
    "PREFECT_SERVER_EPHEMERAL_ENABLED": "true",
    "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "180",
}
# Prefect prints a traceback for every blocker; the run's log in the UI still has them.
_QUIET = {
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    "PREFECT_LOGGING_HANDLERS_DEBUG_LEVEL": "CRITICAL",
}


def nightly(
    run: Run = False,
    pull: Pull = False,
    projects: Projects = [],
    all_projects: AllProjects = False,
    suites: Suites = [],
    policy: Policy = "",
    record: Record = False,
    wait: Wait = 180,
    format: Format = Format.text,
) -> None:
    """Give every suite its verdict now, and tell Slack."""
    os.environ.update(_PREFECT_DEFAULTS | _QUIET | dict(os.environ))
    import httpx

    from opik_gate.flows.nightly import nightly as flow
    from opik_gate.flows.nightly import when_prefect_has_gone
    from opik_gate.nightly.report import outline
    from opik_gate.nightly.result import Night, could_not_run
    from opik_gate.tasks.connection import check_prefect, unreachable
    from opik_gate.tasks.publish import result_of

    def leave(night: Night) -> None:
        try:
            finish(night, outline, format)
        except SystemExit as done:
            os._exit(cast(int, done.code))

    usual = when_prefect_has_gone.set(leave)
    try:
        check_prefect()
        options = projects, suites, policy, record or run, wait, run, pull, all_projects
        night = result_of(flow(*options, return_state=True))
    except httpx.HTTPError as error:
        night = could_not_run(unreachable(error))
    except Exception as error:
        night = could_not_run(error)
    when_prefect_has_gone.reset(usual)
    finish(night, outline, format)


def doctor(
    post: Annotated[bool, Option("--post", help="Post a test message to Slack.")] = False,
    projects: Projects = [],
    policy: Policy = "",
    format: Format = Format.text,
) -> None:
    """Check Opik, the policy, the suites, the judge, Slack and Prefect."""
    os.environ.update(_PREFECT_DEFAULTS | _QUIET | dict(os.environ))
    from opik_gate.deployments.doctor import examine
    from opik_gate.doctor.result import checkup, outline

    with or_blocked(format):
        essential, others = examine(policy, projects, post, call_judge=True)
        finish(checkup(essential + others), outline, format)


def serve(
    run: Run = False,
    pull: Pull = False,
    projects: Projects = [],
    all_projects: AllProjects = False,
    cron: Cron = DEFAULT_CRON,
    timezone: Timezone = "UTC",
    policy: Policy = "",
    port: Annotated[int, Option(min=0, max=65535, help="For the local Prefect server.")] = 4200,
    no_record: NoRecord = False,
) -> None:
    """Serve the deployments. Starts a local Prefect server if none is configured."""
    os.environ.update(_PREFECT_DEFAULTS | dict(os.environ))
    from opik_gate.deployments import serve as serving
    from opik_gate.deployments.catalog import Nightly

    scheduled = Nightly(
        cron=cron,
        timezone=timezone,
        record=not no_record,
        run=run,
        pull=pull,
        projects=projects,
        all_projects=all_projects,
    )
    with or_blocked(), terminated_as_interrupted():
        serving.serve(scheduled, policy, port)


def prefect_yaml(
    run: Run = False,
    pull: Pull = False,
    projects: Projects = [],
    all_projects: AllProjects = False,
    cron: Cron = DEFAULT_CRON,
    timezone: Timezone = "UTC",
    no_record: NoRecord = False,
    git: Annotated[str, text("The repository that workers clone for each run.", "URL")] = "",
    branch: Annotated[str, Option(metavar="NAME", help="Its branch.")] = "main",
) -> None:
    """Print a prefect.yaml for running on a work pool."""
    from opik_gate.deployments import catalog
    from opik_gate.deployments.catalog import Nightly

    if pull and git:
        raise BadParameter("--git clones afresh for each run", param_hint="--pull")
    scheduled = Nightly(
        cron=cron,
        timezone=timezone,
        record=not no_record,
        run=run,
        pull=pull,
        projects=projects,
        all_projects=all_projects,
    )
    write(catalog.prefect_yaml(scheduled, git, branch))


def demo(
    serve: Annotated[
        bool, Option("--serve", help="Keep the stand-in and the Prefect UI up afterwards.")
    ] = False,
) -> None:
    """Play the whole loop on a stand-in for Opik. Needs no account, key or network."""
    from opik_gate.demo.stage import run_demo

    with or_blocked(), terminated_as_interrupted():
        run_demo(serve, DEFAULT_CRON, _QUIET)
