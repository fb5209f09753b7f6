"""Secrets come from the environment, else from Prefect Secret blocks, and never from parameters."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from prefect import get_client
from prefect.exceptions import ObjectNotFound


@contextmanager
def secrets_from_blocks(*names: str) -> Iterator[None]:
    """OPIK_API_KEY comes from the block `opik-api-key`, and so on, for this run only."""
    found = {}
    with get_client(sync_client=True) as client:
        for name in {"OPIK_API_KEY", *names} - {
            name for name, value in os.environ.items() if value
        }:
            try:
                block = client.read_block_document_by_name(name.lower().replace("_", "-"), "secret")
            except ObjectNotFound:
                continue
            found[name] = str(block.data["value"])
    os.environ.update(found)
    try:
        yield
    finally:
        for name in found:
            os.environ.pop(name, None)
