"""Choosing the rows to label next, and the files that the review page reads."""
