"""Fetch together the bytes that HDF5 is about to ask a URL for, one request after another.

This only fills the cache of blocks. HDF5 reads as it always does, so a wrong guess costs time,
and never changes a result.

    walk       follows addresses through a file, with few round trips
    objects    the tasks of a walk that find the metadata of groups and datasets
    values     the tasks that find the bytes behind a selection
"""
