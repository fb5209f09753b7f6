"""Doctor: whether the gate is set up to work, with the remedy for each fault."""
