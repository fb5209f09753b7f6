"""Run the deployments in this process, with no work pool."""

import logging
import os
import pkgutil
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import prefect
from opik_gate.deployments.catalog import FLOWS, Nightly, deployments
from opik_gate.deployments.doctor import examine
from opik_gate.deployments.local_server import local_server
from opik_gate.tasks.connection import check_prefect
from opik_gate.tasks.secrets import secrets_from_blocks
from prefect.client.schemas.objects import ConcurrencyLimitConfig
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.schedules import Cron
from prefect.settings import (
    PREFECT_API_URL,
    PREFECT_UI_URL,
    get_current_settings,
    temporary_settings,
)
from prefect.types.entrypoint import EntrypointType

from opik_gate.errors import Blocked
from opik_gate.nightly.steps import check_one_project, is_gated
from opik_gate.nightly.tonight import check_there_is_an_app
from opik_gate.opik_api.client import connect
from opik_gate.opik_api.suites import list_datasets
from opik_gate.policy.load import load_policy
from opik_gate.text.secrets import redact

log = logging.getLogger(__name__)


def serve(nightly: Nightly, policy: str | None = None, port: int = 4200) -> None:
    cron, timezone = nightly.cron, nightly.timezone
    # Fix the path now, so that a file that goes missing blocks instead of meaning the defaults.
    path = load_policy(policy).path
    try:
        served = [
            _deployment(entry) for entry in deployments(nightly, str(path or ""), on_a_pool=False)
        ]
    except ValueError:
        raise Blocked(
            f"'{cron}' in '{timezone}' is not a schedule.",
            "Give five cron fields and a zone name, such as '0 3 * * *' and Europe/Paris.",
        ) from None
    check_prefect()
    with ExitStack() as stack:
        if not get_current_settings().api.url:
            server = stack.enter_context(local_server(port, get_current_settings().home))
            log.info("No PREFECT_API_URL is set, so a local Prefect server is starting")
            server.wait()
            server.if_it_dies(_stop_too)
            stack.enter_context(
                temporary_settings({PREFECT_API_URL: server.api_url, PREFECT_UI_URL: server.url})
            )
        # Prefect derives its links from the API's address, password and all, and logs them.
        ui_url = redact(get_current_settings().ui_url or "")
        stack.enter_context(temporary_settings({PREFECT_UI_URL: ui_url}))
        _refuse_a_broken_set_up(str(path or ""), nightly)
        for deployment in served:
            _delete_replaced(deployment)
        log.info("Policy: %s", path or "the defaults")
        log.info("The nightly runs at '%s' (%s). Stop with Ctrl-C.", cron, timezone)
        log.info("Prefect UI: %s/deployments", ui_url)
        # Unpaused, a night that this process misses still runs when it returns.
        prefect.serve(*served, pause_on_shutdown=False, print_starting_message=False)


def _refuse_a_broken_set_up(policy: str, nightly: Nightly) -> None:
    essential, others = examine(policy, nightly.projects, post=False, call_judge=False)
    for one in essential + others:
        if one.state != "ok":
            log.warning("%s: %s %s", one.name, one.found, one.remedy)
    if faults := [one for one in essential if one.state == "fault"]:
        raise Blocked(f"{faults[0].name}: {faults[0].found}", faults[0].remedy or "")
    if nightly.run:
        check_there_is_an_app(load_policy(policy).rules)
    if (nightly.run or nightly.record) and not (nightly.projects or nightly.all_projects):
        with secrets_from_blocks():
            suites = list_datasets(connect())
        check_one_project(one for one in suites if is_gated(one, load_policy(policy)))


def _stop_too(server_log: Path) -> None:
    """At once: Prefect's own shutdown would keep calling the server. A supervisor restarts both."""
    log.error("The local Prefect server has stopped, and so does serve. Read %s.", server_log)
    os._exit(5)


def _deployment(entry: dict[str, Any]) -> RunnerDeployment:
    limit = entry.get("concurrency_limit")
    deployment: RunnerDeployment = pkgutil.resolve_name(entry["entrypoint"]).to_deployment(
        entry["name"],
        tags=entry["tags"],
        parameters=entry.get("parameters"),
        schedules=[
            Cron(one["cron"], timezone=one["timezone"], slug=one["slug"])
            for one in entry.get("schedules", ())
        ],
        concurrency_limit=limit and ConcurrencyLimitConfig(**limit),
        paused=False,
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
    return deployment


def _delete_replaced(served: RunnerDeployment) -> None:
    """Ours under its 0.1.0 name, and ours on a work pool, whose worker would take its runs too."""
    old_name = f"{served.name}/{served.name}"
    with prefect.get_client(sync_client=True) as client:
        for name in (old_name, served.full_name):
            with suppress(ObjectNotFound):
                existing = client.read_deployment_by_name(name)
                ours = (existing.entrypoint or "").startswith(f"{FLOWS}.")
                if ours and (name == old_name or existing.work_pool_name):
                    client.delete_deployment(existing.id)
