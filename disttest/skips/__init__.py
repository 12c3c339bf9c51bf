"""Editing skiplists, finding the skips in the source, and showing which skips can go."""
