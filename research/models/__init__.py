"""Networks, as pure Flax modules."""
