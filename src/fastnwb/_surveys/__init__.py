"""One question asked of many files."""
