"""Raise it at each release: `fit` compares compiled programs only within one version."""

__version__ = "0.3.0"
