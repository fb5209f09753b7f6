"""The tasks of capture."""

from opik_gate.tasks.step import step

from opik_gate.capturing import find, prove, store

find_cases = step(find.find_cases)
draft_and_prove = step(prove.draft_and_prove)
store_items = step(store.store)
read_back = step(store.read_back)
