"""The task of accept."""

from opik_gate.steps import accept
from opik_gate.tasks.step import step

accept_run = step(accept.accept_run)
