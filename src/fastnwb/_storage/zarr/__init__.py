"""Reading Zarr arrays, through zarr's public interface. Nothing here imports zarr."""
