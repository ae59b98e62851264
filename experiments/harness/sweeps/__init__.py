"""Several settings in one command: their grid, their training, and their ranking."""
