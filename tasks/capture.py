"""The tasks of capture."""

from opik_gate.tasks.step import step

from opik_gate.capturing import find, store
from opik_gate.capturing import prove as proving

find_case = step(find.find_case)
already_captured = step(store.already_captured)
get_assertions = step(proving.get_assertions)
prove = step(proving.prove)
store_item = step(store.store)
read_back = step(store.read_back)
