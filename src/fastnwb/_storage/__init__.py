"""Reading one HDF5 dataset: what its layout allows, and one module for each way."""
