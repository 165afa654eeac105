"""From a key to a plan. NumPy only, and no I/O."""
