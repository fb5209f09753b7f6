"""Results for people and programs. Reports decide nothing, and users' text stays text."""
