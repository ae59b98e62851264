"""From texts to ids and batches."""
