"""The sources of every task, as plain lists and arrays for a user's own program."""
