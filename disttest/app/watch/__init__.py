"""`disttest run --watch`."""
