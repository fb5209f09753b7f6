"""The stand-in, charging for each query what a real Opik 2.1.24 on two cores was seen to take."""

import re
import threading
import time

from opik_gate.sandbox.server import Sandbox
from opik_gate.sandbox.web import Reply, Request

# Seconds for the query, and for each trial, span or trace that it returns.
_COSTS = {
    r"items/experiments/items": (0.17, 0.0001),
    r"spans": (0.08, 0.00002),
    r"traces": (0.28, 0.0),
    r"experiments": (0.14, 0.0),
    # A suite's own record was measured. Its items and one run's record are taken to cost as much.
    r"datasets(/retrieve|/[\w-]{36}(/items)?|/items/stream)?|experiments/[\w-]{36}": (0.06, 0.0),
}
_ANY_OTHER = (0.015, 0.0)


class CostlyOpik(Sandbox):
    model_seconds = 0.0

    def __init__(self) -> None:
        super().__init__()
        self._cores = threading.Semaphore(2)

    def answer(self, request: Request) -> Reply:
        reply = super().answer(request)
        if request.path.endswith("/chat/completions"):
            time.sleep(self.model_seconds)
        elif request.path.startswith("/api/"):
            costs = (
                cost for path, cost in _COSTS.items() if re.search(f"/({path})$", request.path)
            )
            is_read = request.method == "GET" or request.path.endswith(("/retrieve", "/stream"))
            query, each = next(costs, _ANY_OTHER) if is_read else _ANY_OTHER
            with self._cores:
                time.sleep(query + (each and each * reply.body.count(b'"trace_id"')))
        return reply
