"""Groups of similar texts, with their names, for a corpus without labels or keywords."""
