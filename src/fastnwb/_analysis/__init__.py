"""Whole selections in one call. They work on any object, however it was made or opened."""
