"""Reading HDF5 datasets.

`dataset.py` has the subclass of `h5py.Dataset` that users index, and its `ArrayReader`.
`dataset_storage.py` has the `Storage` beneath that. It calls HDF5 through `h5dread.py`, or takes
the stored chunks from `stored_chunks.py` and decodes them with `filters.py`.
"""
