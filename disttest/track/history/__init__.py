"""Runs over time: a store of their results, and what it can tell."""
