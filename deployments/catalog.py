"""The deployments. `opik-gate serve` and prefect.yaml are both made from this list."""

from copy import deepcopy
from typing import Any

import yaml

WORK_POOL = "opik-gate"
FLOWS = "opik_gate.flows"
_STEPS = "prefect.deployments.steps"


def deployments(cron: str, timezone: str, policy: str, record: bool) -> list[dict[str, Any]]:
    """In prefect.yaml's terms. Prefect knows them as `opik-gate-verify/verify` and so on."""
    jobs: dict[str, dict[str, Any]] = {
        "verify": {"parameters": {"policy": policy}},
        "capture": {"parameters": {"policy": policy}},
        "accept": {"parameters": {"policy": policy}},
        "nightly": {
            "parameters": {"policy": policy, "record": record},
            "concurrency_limit": {"limit": 1, "collision_strategy": "CANCEL_NEW"},
            "schedules": [{"cron": cron, "timezone": timezone, "slug": "nightly", "active": True}],
        },
    }
    return [
        {"name": job, "entrypoint": f"{FLOWS}.{job}.{job}", "tags": ["opik-gate"]} | settings
        for job, settings in jobs.items()
    ]


def prefect_yaml(cron: str, timezone: str, record: bool, git_url: str, branch: str) -> str:
    pool: dict[str, Any] = {"name": WORK_POOL}
    build, pull = [], []
    if git_url:
        pull.append({f"{_STEPS}.git_clone": {"repository": git_url, "branch": branch}})
    else:  # a worker starts each run in an empty directory, so tell it where `prefect deploy` ran
        build.append({f"{_STEPS}.run_shell_script": {"id": "here", "script": "pwd"}})
        pool["job_variables"] = {"env": {"OPIK_GATE_DIR": "{{ here.stdout }}"}}
    listed = deployments(cron, timezone, "{{ $OPIK_GATE_POLICY }}", record)
    document = {
        "name": "opik-gate",
        "build": build,
        "pull": pull,
        "deployments": [deployment | {"work_pool": deepcopy(pool)} for deployment in listed],
    }
    header = "# Written by `opik-gate prefect-yaml`. Deploy it with `prefect deploy --all`.\n"
    return header + yaml.safe_dump(document, sort_keys=False)
