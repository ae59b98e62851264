"""A doc2vec run, from its documents to their vectors, probe and model."""
