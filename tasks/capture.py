"""The tasks of capture."""

from collections.abc import Callable
from functools import wraps

from opik_gate.tasks.step import RETRIES, step
from prefect.runtime import task_run

from opik_gate.capturing import find, prove, store
from opik_gate.capturing.case import Batch
from opik_gate.errors import Outage


def _failing_on_an_outage[**P](work: Callable[P, Batch]) -> Callable[P, Batch]:
    """Among many cases, one that meets an outage ends alone. Let it, but only on the last try."""

    @wraps(work)
    def attempt(*args: P.args, **kwargs: P.kwargs) -> Batch:
        batch = work(*args, **kwargs)
        old = [case.ended for given in args if isinstance(given, Batch) for case in given.cases]
        new = [c.ended for c in batch.cases if isinstance(c.ended, Outage) and c.ended not in old]
        if new and task_run.run_count <= RETRIES:
            raise new[0]
        return batch

    return attempt


find_cases = step(_failing_on_an_outage(find.find_cases))
draft_and_prove = step(_failing_on_an_outage(prove.draft_and_prove))
store_items = step(store.store)
read_back = step(store.read_back)
