"""From texts to numbers: bags of words, n-grams, document vectors and their graph."""
