"""Fetch together what HDF5 is about to ask a URL for, one request after another.

This only fills the cache of blocks. HDF5 reads as it always does, so a wrong guess costs time,
and never changes a result.
"""
