"""What all packages share: errors, settings, counts, locks, URLs and the identity of a file."""
