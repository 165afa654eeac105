"""The calls that read by time, and `read_ragged`. They take any object, however it was opened.

`windows`, `between`, `spikes`, `binning` and `ragged` each hold a public call. The other modules
turn times into rows: `series` chooses the clock of a series, `order` checks its timestamps,
`clocks` and `broken_clocks` find rows, and `sampling` estimates the rate and finds gaps.
"""
