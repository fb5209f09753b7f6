"""The nightly's own tasks."""

from opik_gate.tasks.step import step, suite_step

from opik_gate.nightly import steps, tonight
from opik_gate.running import checkout

pull = step(checkout.pull)
find_suites = step(steps.find_suites)
already_run = suite_step(tonight.already_run)
# One task, where the verify flow has four: Prefect takes longer to record each than it takes to do.
verify_suite = suite_step(tonight.verify_suite)
