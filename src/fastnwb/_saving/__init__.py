"""`save_part`, which writes a part of an NWB file as a file of its own.

1. `places` lists the groups, datasets and links to write, from the builders of a read.
2. `cutting` decides which rows of each dataset are kept, and what must be renumbered.
3. `writing` makes the objects with their attributes, and `values` copies their data.
"""

# First and whole: threads that begin at different submodules of hdmf could deadlock.
import pynwb  # noqa: F401
