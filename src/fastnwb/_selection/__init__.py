"""From a key to its normal form, and from a block in memory to the result. NumPy only."""
