"""The share of each class among a table's rows, corrected by the random labels."""
