import subprocess

from opik_gate.sandbox.slack import as_read
from tests.helpers import BIN

OFTEN = "* * * * * */15"  # the sixth field is seconds
WORKER = ("prefect", "worker", "start", "--pool", "opik-gate", "--type", "process")


def digests(webhook):
    return [as_read(message) for message in webhook.messages if "Nightly" in message["text"]]


def prefect_command(*args):
    subprocess.run([BIN / "prefect", "--no-prompt", *args], check=True, capture_output=True)
