"""The calls that read by time, and `read_ragged`. They take any object, however it was opened.

`windows`, `between`, `spikes`, `binning` and `ragged` each hold a public call. The other modules
turn times into rows: `series` chooses the clock of a series, `clocks` and `broken_clocks` find
rows, `sampling` estimates the rate, and `gaps` and `rounding` tell lost samples from other flaws.
"""

# First and whole: threads that begin at different submodules of hdmf could deadlock.
import pynwb  # noqa: F401
