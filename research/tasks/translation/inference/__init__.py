"""Translating and scoring texts with a trained model."""
