"""Reading Zarr arrays. zarr is imported only once it is needed."""
