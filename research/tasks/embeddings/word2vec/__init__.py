"""A word2vec run, from its corpus to its vectors, report and model."""
