"""Small reads without a plan.

h5py answers a small key in a few microseconds, which is less than planning takes. A shortcut
knows only the commonest keys, and returns None for all else, bad keys included.
"""
