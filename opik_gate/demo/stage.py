"""Set the demo's stage: a stand-in, a Prefect server and a policy, all in a temporary folder."""

import os
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from opik_gate.deployments.catalog import Nightly
from opik_gate.deployments.local_server import local_server
from opik_gate.policy.init import policy_text
from opik_gate.policy.load import FILE_NAME
from opik_gate.sandbox.environment import isolate
from opik_gate.sandbox.server import Sandbox
from opik_gate.sandbox.slack import WEBHOOK_PATH


def run_demo(keep_serving: bool, cron: str, prefect_settings: dict[str, str]) -> None:
    with TemporaryDirectory(prefix="opik-gate-") as folder, chdir(folder), Sandbox() as sandbox:
        home, policy = Path(folder, "prefect"), Path(folder, FILE_NAME)
        isolate(sandbox.url, home)
        policy.write_text(f"{policy_text()}judge_validated: true\n")
        with local_server(0, home) as prefect:
            os.environ.update(
                prefect_settings,
                PREFECT_API_URL=prefect.api_url,
                SLACK_WEBHOOK_URL=sandbox.url + WEBHOOK_PATH,
                OPIK_GATE_POLICY=str(policy),
            )
            # Only now, because the SDKs read their settings when they are imported.
            from opik_gate.demo import story
            from opik_gate.deployments.serve import serve

            story.play(sandbox, policy, prefect.wait)
            if keep_serving:
                story.invite(prefect.url)
                serve(Nightly(cron=cron))
