"""The task of accept."""

from opik_gate.tasks.step import step

from opik_gate.accepting import steps as accept

accept_run = step(accept.accept_run)
