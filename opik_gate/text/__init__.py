"""Reading and writing the kinds of text that every job meets."""
