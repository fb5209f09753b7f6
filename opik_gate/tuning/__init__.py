"""Replaying a policy over past runs, and checking the judge."""
