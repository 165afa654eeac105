"""Choose the objects of a file that are built, and leave out those that cannot be."""
