"""Tables and their columns.

A function whose first parameter is ``stock`` stands in for the hdmf method of that name, and
calls ``stock`` for whatever fastnwb did not open.
"""
