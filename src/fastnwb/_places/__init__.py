"""Files and datasets by their place: a path or a URL, in this process or another."""
