"""Datasets in other processes: pickles of them, and Dask arrays."""
