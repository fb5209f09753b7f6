"""A release gate for LLM applications traced in Opik."""
