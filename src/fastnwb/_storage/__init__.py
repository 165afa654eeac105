"""Where arrays are: in HDF5 files, in Zarr stores, and behind URLs.

`locations.open_location` opens any of them. Each format gives the engine a `Storage`.
"""
