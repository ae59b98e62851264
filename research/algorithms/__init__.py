"""Learning rules, each an `Algorithm` for the one loop."""
