"""Which skips can go."""
