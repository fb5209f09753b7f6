"""What is news, how it is laid out, and its delivery."""
