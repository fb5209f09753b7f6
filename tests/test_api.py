"""The functions that a user calls from pytest or from a flow of their own."""

import subprocess
import sys

import opik_gate
from tests.helpers import write_policy
from tests.seed import production_trace


def test_the_loop(sandbox, suite):
    policy = write_policy().rename("elsewhere.yaml")
    baseline, candidate = suite.run(), suite.run({0: "F"})
    result = opik_gate.verify("suite", policy=policy)
    assert (type(result), result.status) == (opik_gate.Result, "hold")
    assert opik_gate.verify(baseline_id=baseline, candidate_id=candidate).status == "hold"
    assert opik_gate.accept(candidate, "on purpose").forgives[0].input == "question 0"
    assert opik_gate.verify("suite", policy=policy).status == "ship"
    trace = production_trace(sandbox, "refund?", "24 hours")
    captured = opik_gate.capture(trace, assertions="Says 5 days", no_proof=True)
    assert (type(captured), captured.item.assertions) == (opik_gate.Capture, ["Says 5 days"])


def test_a_failure_is_a_blocked_result():
    results = opik_gate.verify("nothing"), opik_gate.accept("x", "y"), opik_gate.capture("?")
    assert [result.status for result in results] == ["blocked"] * 3


def test_importing_it_loads_no_sdk():
    program = "import sys, opik_gate; print({'opik', 'prefect', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program]) == b"set()\n"
