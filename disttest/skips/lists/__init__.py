"""Editing skiplists, and importing the lists that teams already have."""
