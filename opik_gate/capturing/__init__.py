"""Capture: find the case, get the assertions, prove, store, read back."""
