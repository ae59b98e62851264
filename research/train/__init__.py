"""One train state, one loop and one checkpoint format."""
