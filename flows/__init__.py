"""Prefect flows: the order of each job's tasks. Their docstrings are the forms in the UI."""
