"""Side-by-side reads."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any


def in_parallel[T, R](work: Callable[[T], R], inputs: Iterable[T], threads: int = 3) -> list[R]:
    """Results in order. The first failure cancels whatever has not started."""
    pool = ThreadPoolExecutor(threads)
    try:
        # The context carries the Prefect run, so that progress lands in its log.
        futures = [pool.submit(copy_context().run, work, one) for one in inputs]
        return [future.result() for future in futures]
    finally:
        pool.shutdown(cancel_futures=True)  # and wait, so that no read outlives its caller


def side_by_side(*jobs: Callable[[], Any]) -> list[Any]:
    return in_parallel(lambda job: job(), jobs, len(jobs))
