"""From a file to its containers, sooner: type maps, builders, argument checks, and parts."""
