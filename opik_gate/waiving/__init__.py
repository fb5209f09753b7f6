"""Waive: its steps, and what its report says."""
