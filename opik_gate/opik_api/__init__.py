"""Opik access: one client, and one conversion from its JSON to our types."""

import os

# Importing opik would otherwise send our uncaught errors, with users' text, to its vendor.
os.environ.setdefault("OPIK_SENTRY_ENABLE", "false")
os.environ.setdefault("OPIK_ANALYTICS_ENABLE", "false")
