"""A release gate for LLM applications traced in Opik."""

import os

from opik_gate.accepting.result import Acceptance
from opik_gate.api import accept, capture, run, verify
from opik_gate.capturing.result import Capture
from opik_gate.judging.answer import Answer, ToolCall
from opik_gate.running.result import RunResult
from opik_gate.verifying.result import Result

__all__ = [
    "Acceptance",
    "Answer",
    "Capture",
    "Result",
    "RunResult",
    "ToolCall",
    "accept",
    "capture",
    "run",
    "verify",
]

# Importing opik would otherwise send our uncaught errors, with users' text, to its vendor.
os.environ.setdefault("OPIK_SENTRY_ENABLE", "false")
os.environ.setdefault("OPIK_ANALYTICS_ENABLE", "false")

# In a checkout, flows/, tasks/ and deployments/ lie beside this package instead of inside it.
if not os.path.isdir(os.path.join(__path__[0], "flows")):
    __path__.append(os.path.dirname(__path__[0]))
