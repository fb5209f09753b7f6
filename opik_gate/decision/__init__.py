"""Every rule behind a verdict, as functions of a `Table` and a policy. They read nothing.

A run has items, and an item has trials (`runs`, `items`).

1. `history` says which runs are main's, and `baseline` which of them sets the budgets.
2. `standings` goes through main's runs, oldest first, and gives each item its standing.
3. `comparison` holds the candidate's items to those standings.
4. `criteria` and `budgets` fill the ten rows; `review` and `creep` add what a person must check.
5. `verdict` turns those into one status.

`opik_gate.loading` calls steps 1 and 2, and builds the table from them.

A second push that fails just as the first did is held at step 3. In `standings.fold`, the first
push's failure kept the item's `last_passed`, so `Comparison` still counts it as a regression.
"""
