"""The steps of capture: find the case, get the assertions, prove, store, read back."""
