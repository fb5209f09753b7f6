"""Every rule behind a verdict, as functions of a `Table` and a policy. They read nothing.

A run has items, and an item has trials (`runs`, `items`).

1. `history` says which runs are main's, and `baseline` which of them sets the budgets.
2. `standings` goes through main's runs, oldest first, and gives each item its standing.
3. `comparison` holds the candidate's items to those standings.
4. `criteria` and `budgets` fill the ten rows; `review` and `creep` add what a person must check.

A second push that fails just as the first did is held at step 3: the first left the item broken,
and only a pass or an acceptance changes that.
"""
