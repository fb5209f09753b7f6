"""Secrets come from the environment, else from Prefect Secret blocks, and never from parameters."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from threading import Lock

from prefect import get_client
from prefect.exceptions import ObjectNotFound

# The SDKs read the environment, which concurrent flows share: the last to end takes a secret out.
_flows_using = Counter[str]()
_lock = Lock()


@contextmanager
def secrets_from_blocks(*names: str) -> Iterator[None]:
    """OPIK_API_KEY comes from the block `opik-api-key`, and so on, for this run only."""
    with ExitStack() as stack:
        with _lock:
            for name in {"OPIK_API_KEY", *names}:
                if _flows_using[name] or (not os.environ.get(name) and _load(name)):
                    _flows_using[name] += 1
                    stack.callback(_release, name)
        yield


def _load(name: str) -> bool:
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        block = client.read_block_document_by_name(name.lower().replace("_", "-"), "secret")
        os.environ[name] = str(block.data["value"])
        return True
    return False


def _release(name: str) -> None:
    with _lock:
        _flows_using[name] -= 1
        if not _flows_using[name]:
            os.environ.pop(name, None)
