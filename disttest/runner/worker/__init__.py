"""Code that runs in templates, tests and ranks. Only it imports torch or pytest."""
