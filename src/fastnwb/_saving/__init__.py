"""`save_part`, which writes a part of an NWB file as a file of its own.

1. `places` lists the groups, datasets and links to write, from the builders of a read. `part` takes
   out those that are skipped (`skipping`) or that nothing needs (`reach`).
2. `cutting` collects which rows of each dataset are kept, and renumbers what counts them. `seconds`
   chooses them by time, with `samples`, `spikes`, `events` and `timed_rows`. `channels` then cuts
   the axes that dropped rows label.
3. `provenance`, `media` and `vocabulary` give the texts that differ from the source's.
4. `writing` makes the objects with their attributes, and `values` copies their data. That goes into
   a `draft`, with which `target` replaces the target if the `source_files` have not changed.
"""

# First and whole: threads that begin at different submodules of hdmf could deadlock.
import pynwb  # noqa: F401
