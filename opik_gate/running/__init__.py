"""Run: call the application on each item, confirm the surprises, and verify the run."""
