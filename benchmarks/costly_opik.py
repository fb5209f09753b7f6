"""The stand-in, charging for each request what a real Opik 2.1.24 on two cores was seen to take."""

import re
import threading
import time

from opik_gate.sandbox.server import Sandbox
from opik_gate.sandbox.web import Reply, Request, json_reply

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
_WRITE = 0.035
_EACH_WRITTEN = {"traces": 0.00025, "spans": 0.0005, "assertion_results": 0.00005}
# A trial's link to its run was not measured, and is taken to cost as much as a trace.
_EACH_WRITTEN["experiment_items"] = _EACH_WRITTEN["traces"]


class CostlyOpik(Sandbox):
    model_seconds = 0.0

    def __init__(self) -> None:
        super().__init__()
        self._cores = threading.Semaphore(2)

    def answer(self, request: Request) -> Reply:
        if request.path.endswith("/chat/completions"):
            time.sleep(self.model_seconds)
            if "<Rubric>" in request.body["messages"][-1]["content"]:  # promptfoo's judge
                message = {"content": '{"pass": true, "score": 1, "reason": "It says so."}'}
                return json_reply({"choices": [{"message": message, "finish_reason": "stop"}]})
        reply = super().answer(request)
        if request.path.startswith("/api/"):
            with self._cores:
                time.sleep(_charge(request, reply))
        return reply


def _charge(request: Request, reply: Reply) -> float:
    if request.method != "GET" and not request.path.endswith(("/retrieve", "/stream", "/auth")):
        return _WRITE + sum(len(request.body.get(k, ())) * s for k, s in _EACH_WRITTEN.items())
    costs = (cost for path, cost in _COSTS.items() if re.search(f"/({path})$", request.path))
    query, each = next(costs, _ANY_OTHER)
    return query + (each and each * reply.body.count(b'"trace_id"'))
