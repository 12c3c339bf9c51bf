"""Skiplists: loading, matching, editing and importing them."""
