"""The tasks of capture."""

from opik_gate.steps.capture import find, store
from opik_gate.steps.capture import prove as proving
from opik_gate.tasks.step import step

find_case = step(find.find_case)
already_captured = step(store.already_captured)
get_assertions = step(proving.get_assertions)
prove = step(proving.prove)
store_item = step(store.store)
read_back = step(store.read_back)
