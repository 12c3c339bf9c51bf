"""What a fleet of machines can run, and at what cost."""
