"""Opik access: one client, and one conversion from its JSON to our types."""
