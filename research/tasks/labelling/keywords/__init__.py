"""Keywords: reading, matching and checking them, and the model that they teach."""
