"""Tests that need the dependency group "ecosystem". They run when this folder is named."""
