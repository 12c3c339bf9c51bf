"""Which test starts when, and whether it runs again."""
