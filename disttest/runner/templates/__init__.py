"""The templates from which tests start: what each has imported, which one to use, and who holds it."""
