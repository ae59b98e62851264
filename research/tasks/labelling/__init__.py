"""Labels for a pile of texts."""
