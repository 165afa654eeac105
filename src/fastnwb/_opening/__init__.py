"""Open a file with less work than hdmf takes, or only a part of it, and get the same containers."""
