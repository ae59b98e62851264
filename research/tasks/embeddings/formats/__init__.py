"""The files of word vectors that other tools read and write."""
