"""Tuning a pretrained decoder on a corpus: all its weights, or adapters."""
