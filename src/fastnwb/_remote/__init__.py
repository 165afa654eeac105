"""Files behind a URL. fsspec and aiohttp are imported only when one is opened."""
