"""Every rule behind a verdict. Pure: no I/O, no clock, no environment.

A run has items, and an item has trials (`runs`, `items`). A `Reading` is a run with its items
read. Whatever the rules need from Opik, they ask of a `Source`. `verdict` calls the rest in turn:

1. `history` and `baseline` choose the candidate and the run to compare it with.
2. `evidence` reads both. For each failing item, `look_back` finds the run where it last passed.
3. `comparison` pairs each item with its result in the baseline or, if it fails there too, with
   that last pass.
4. `criteria` and `budgets` fill the ten rows; `review` and `creep` add what a person must check.

So a second push that fails just as the first did is held in either of two ways. If the first's hold
is on record, step 1 keeps that hold's baseline. If not, step 3 reaches back to the last pass.

`confirm` stands apart: it tells `opik-gate run` which items get more trials.
"""
