"""The one list of deployments, and the two ways to run it."""
