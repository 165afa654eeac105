"""The seams into hdmf and pynwb: adoption, wrappers, the switch and the IO classes."""
