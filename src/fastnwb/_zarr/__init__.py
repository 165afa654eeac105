"""Zarr arrays, read through zarr's public interface. Nothing here imports zarr."""
