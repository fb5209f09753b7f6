"""The tasks of run."""

from opik_gate.tasks.step import step, suite_step

from opik_gate.running import prepare as preparing
from opik_gate.running import steps, verdict

find_target = step(steps.find_target, "find suite")
prepare = suite_step(preparing.prepare)
# Never twice, since trials are paid for. It outlasts an outage by itself.
make_run = suite_step(steps.make_run).with_options(retries=0)
verify_run = suite_step(verdict.verify_run)
