"""Word and document vectors."""
