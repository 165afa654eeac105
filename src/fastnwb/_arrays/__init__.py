"""Reading one stored array of any format: the protocols, the ways and the chunk cache."""
