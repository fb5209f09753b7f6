"""Finding, reading and writing policy files."""
