"""A tag for each word: named entities, slots or parts of speech."""
