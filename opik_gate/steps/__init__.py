"""Each job's steps as plain functions. Commands call them directly; tasks wrap them."""
