"""The deployments. `opik-gate serve` and prefect.yaml are both made from this list."""

from copy import deepcopy
from typing import Any

import yaml
from msgspec import Struct
from msgspec.structs import asdict

WORK_POOL = "opik-gate"
SUITES_ON_A_POOL = 8
FLOWS = "opik_gate.flows"
_STEPS = "prefect.deployments.steps"


class Nightly(Struct, frozen=True, kw_only=True):
    """When the scheduled nightly runs, and its parameters."""

    cron: str
    timezone: str = "UTC"
    record: bool = True
    run: bool = False
    pull: bool = False
    projects: list[str] = []
    all_projects: bool = False


def deployments(nightly: Nightly, policy: str, on_a_pool: bool) -> list[dict[str, Any]]:
    """In prefect.yaml's terms. Prefect knows them as `opik-gate-verify/verify` and so on."""
    parameters = asdict(nightly)
    schedule = {key: parameters.pop(key) for key in ("cron", "timezone")}
    jobs: dict[str, dict[str, Any]] = {
        job: {"parameters": {"policy": policy}} for job in ("run", "verify", "capture", "accept")
    }
    jobs["nightly"] = {
        "parameters": {"policy": policy} | parameters,
        "concurrency_limit": {"limit": 1, "collision_strategy": "CANCEL_NEW"},
        "schedules": [schedule | {"slug": "nightly", "active": True}],
    }
    if on_a_pool and nightly.run:  # a worker with no --limit would start every suite at once
        limit = {"limit": SUITES_ON_A_POOL, "collision_strategy": "ENQUEUE"}
        jobs["nightly_suite"] = {"parameters": {"policy": policy}, "concurrency_limit": limit}
    return [
        {"name": job.replace("_", "-"), "entrypoint": f"{FLOWS}.{job}.{job}", "tags": ["opik-gate"]}
        | settings
        for job, settings in jobs.items()
    ]


def prefect_yaml(nightly: Nightly, git_url: str, branch: str) -> str:
    pool: dict[str, Any] = {"name": WORK_POOL}
    build, pull = [], []
    if git_url:
        pull.append({f"{_STEPS}.git_clone": {"repository": git_url, "branch": branch}})
    else:  # a worker starts each run in an empty directory, so tell it where `prefect deploy` ran
        build.append({f"{_STEPS}.run_shell_script": {"id": "here", "script": "pwd"}})
        pool["job_variables"] = {"env": {"OPIK_GATE_DIR": "{{ here.stdout }}"}}
    listed = deployments(nightly, "{{ $OPIK_GATE_POLICY }}", on_a_pool=True)
    document = {
        "name": "opik-gate",
        "build": build,
        "pull": pull,
        "deployments": [deployment | {"work_pool": deepcopy(pool)} for deployment in listed],
    }
    header = "# Written by `opik-gate prefect-yaml`. Deploy it with `prefect deploy --all`.\n"
    return header + yaml.safe_dump(document, sort_keys=False)
