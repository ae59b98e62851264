"""`supervised`: training any Flax module, Linen or NNX, on a user's loss."""
