"""The ways of reading that need no library of a format. Each lists the steps of a plan."""
