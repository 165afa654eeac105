"""Dask arrays whose tasks can be sent to other processes and machines."""
