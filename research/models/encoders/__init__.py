"""Pretrained encoders, a file for each family."""
