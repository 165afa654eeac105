"""Open a file with less work than hdmf takes, or only a part of it, and get the same containers."""

# First and whole: threads that begin at different submodules of hdmf could deadlock.
import pynwb  # noqa: F401
