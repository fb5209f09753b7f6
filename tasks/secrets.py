"""Secrets come from the environment, else from Prefect Secret blocks, and never from parameters."""

import logging
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from threading import Lock

from opik_gate.tasks.connection import ask_prefect
from prefect import get_client
from prefect.exceptions import ObjectNotFound

from opik_gate.errors import Blocked

log = logging.getLogger(__name__)

# The SDKs read the environment, which concurrent flows share: the last to end takes a secret out.
_flows_using = Counter[str]()
_lock = Lock()


@contextmanager
def secrets_from_blocks(*names: str) -> Iterator[list[Blocked]]:
    """OPIK_API_KEY comes from the block `opik-api-key`, and so on, for this run only.

    It gives the blocks that Prefect refused. Most are optional, so the job goes on without them.
    """
    refused = []
    with ExitStack() as stack:
        with _lock:
            for name in dict.fromkeys(["OPIK_API_KEY", *names]):
                try:
                    if _flows_using[name] or (not os.environ.get(name) and _load(name)):
                        _flows_using[name] += 1
                        stack.callback(_release, name)
                except Blocked as error:
                    reason = f"The Secret block for {name} cannot be read. {error.reason}"
                    log.warning("%s", reason)
                    refused.append(Blocked(reason, error.next_step))
        yield refused


def _load(name: str) -> bool:
    block_name = name.lower().replace("_", "-")
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        block = ask_prefect(lambda: client.read_block_document_by_name(block_name, "secret"))
        os.environ[name] = str(block.data["value"])
        return True
    return False


def _release(name: str) -> None:
    with _lock:
        _flows_using[name] -= 1
        if not _flows_using[name]:
            os.environ.pop(name, None)
