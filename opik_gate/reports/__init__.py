"""The output formats. They decide nothing, and users' text stays text."""
