"""What connects fastnwb to hdmf and pynwb: the IO classes, the switch, and the patches.

A *patch* replaces a method of theirs, which it gets as its first argument, ``original``. It is
named after that class and method. There are three lists of patches:

- `patches` has those that are installed for good when the first file is read;
- `zarr_patches` has those that are installed for good when the first Zarr store is read;
- `switch` has those that are in force only between ``enable()`` and ``disable()``.
"""

# First and whole: threads that begin at different submodules of hdmf could deadlock.
import pynwb  # noqa: F401
