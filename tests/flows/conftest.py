import json
from datetime import timedelta

import pytest
from msgspec.structs import replace
from opik_gate.tasks.memory import recall, remember

from opik_gate.sandbox.slack import as_read
from tests.helpers import cli, write_policy


@pytest.fixture
def night(sandbox, webhook, prefect):
    """Runs the nightly a day after the last. Returns its JSON, and what people read in Slack."""

    def run(*args, record=True):
        for suite_id in sandbox.store.datasets:
            if (memory := recall(suite_id)).since:
                remember(suite_id, replace(memory, since=memory.since - timedelta(days=1)))
        webhook.messages.clear()
        command = cli("nightly", *args, *["--record"] * record, "--format", "json")
        result = json.loads(command.stdout) | {"exit": command.exit_code}
        return result, [as_read(message) for message in webhook.messages]

    write_policy()
    return run
