"""A user's tables of texts and labels, read into one dataset."""
