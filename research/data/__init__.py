"""Files in, arrays out: sources, tables, tokens, vocabularies and batches."""
