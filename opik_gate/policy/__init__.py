"""The policy: its model and values, and finding, reading and writing its file."""
