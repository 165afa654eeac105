"""Opening files without an IO, and again in another process, as pickles and Dask tasks do."""
