"""What a task sees of a run: its settings, its training calls, and its stored folder."""
