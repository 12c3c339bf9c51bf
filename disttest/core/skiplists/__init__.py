"""Reading skiplists, and finding the entry that decides about a test."""
