"""Any key on any stored array, with NumPy alone.

selection   turns a key into a normal form, and copies what it selects
planning    chooses how to read that, without any I/O
arrays      reads it; `arrays/reading.py` follows a read through the files
times       checks and searches arrays of times
"""
