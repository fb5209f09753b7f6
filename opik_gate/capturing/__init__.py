"""Capture: find the cases, draft and prove their assertions, store, read back."""
