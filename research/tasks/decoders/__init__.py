"""Pretrained decoders: their files, and how they continue and score texts."""
