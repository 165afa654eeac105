"""HDF5 behind the protocols of `_arrays`, and the dataset subclass that reads through them."""
