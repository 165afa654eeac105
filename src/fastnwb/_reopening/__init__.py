"""Opening files again in another process, as pickles and Dask tasks do."""
