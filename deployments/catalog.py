"""The deployments. `opik-gate serve` and prefect.yaml are both made from this list."""

from typing import Any

import yaml

WORK_POOL = "opik-gate"
FLOWS = "opik_gate.flows"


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


def prefect_yaml(cron: str, timezone: str, record: bool) -> str:
    # A worker starts each run in an empty directory, so tell it where `prefect deploy` ran.
    here = {"prefect.deployments.steps.run_shell_script": {"id": "here", "script": "pwd"}}
    document = {
        "name": "opik-gate",
        "build": [here],
        "pull": [],
        "deployments": [
            deployment
            | {
                "work_pool": {
                    "name": WORK_POOL,
                    "job_variables": {"env": {"OPIK_GATE_DIR": "{{ here.stdout }}"}},
                }
            }
            for deployment in deployments(cron, timezone, "{{ $OPIK_GATE_POLICY }}", record)
        ],
    }
    header = "# Written by `opik-gate prefect-yaml`. Deploy it with `prefect deploy --all`.\n"
    return header + yaml.safe_dump(document, sort_keys=False)
