"""Surveys: `read_contents`, `read_sessions` and `read_table`, which ask the same of many files.

Building a file's containers takes pynwb longer than reading one table does. So ordinary fields and
columns of an HDF5 file are read straight from its datasets, and pynwb reads anything else.
"""
