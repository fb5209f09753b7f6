"""Prefect tasks: each adds retries and logging to one plain step."""
