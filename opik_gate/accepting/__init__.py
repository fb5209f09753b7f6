"""Accept: its steps, its result and what its report says."""
