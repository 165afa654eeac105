"""Links and attributes, at a fraction of the cost of h5py's objects.

HDF5 lists every group, and opens every object but the plainest scalars. Those and the attributes
are taken from object headers and global heaps, as the HDF5 File Format Specification lays them out.
"""
