"""The training step that word2vec and doc2vec share, and its batches."""
