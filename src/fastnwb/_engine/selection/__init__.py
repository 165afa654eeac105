"""Turn a key into a normal form, and copy what it selects from an array in memory to the result.

Nothing here reads a file, or needs more than NumPy.
"""
