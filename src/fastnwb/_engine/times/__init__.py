"""Check that stored times ascend, and find times among them."""
