"""The skips that are written in test files, read from the syntax tree. `inventory.py` is the way in."""
