"""Read the links and attributes of a file, at a fraction of the cost of h5py's objects.

HDF5 lists every group, and opens every object but the plainest scalars. Those scalars and the
attributes are parsed here, as the HDF5 File Format Specification lays them out. Its names for
structures and fields are used throughout.

    handles     links, addresses and paths, through h5py's low-level API
    links       following soft and external links, and why one is broken
    parsing     object headers and global heaps, from bytes
    decoding    attributes and scalars, from those; `MetadataReader` is the way in
    indexes     the superblock, B-trees, local and fractal heaps and data layouts, for prefetching
"""
