"""Read the lists of skipped tests that teams already have. `convert.py` is the way in."""
