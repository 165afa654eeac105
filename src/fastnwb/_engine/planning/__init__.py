"""Decide how to read a key, from its normal form, the array's layout and the costs.

Nothing here does any I/O.
"""
