"""What passes on one platform and not on another."""
