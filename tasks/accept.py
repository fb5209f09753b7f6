"""The tasks of accept."""

from opik_gate.tasks.step import step

from opik_gate.accepting import steps

list_what_it_forgives = step(steps.list_what_it_forgives)
store = step(steps.store, "store acceptance")
