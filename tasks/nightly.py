"""The nightly's own task. Its others are verify's."""

from opik_gate.tasks.step import step

from opik_gate.nightly import steps

find_suites = step(steps.find_suites)
