"""The whole classifier, from raw texts to labels with reasons, and its training."""
