"""Keeping an agent's tools from running for real in a trial.

`rules` holds the policy to the tools that are known of. `rewrite` puts a test at the top of each
tool's function, and `replay` answers it.
"""
