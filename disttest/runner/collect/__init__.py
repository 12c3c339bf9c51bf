"""Asking pytest which tests there are."""
