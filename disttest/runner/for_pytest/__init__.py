"""The runner as it serves the user's own pytest, for `disttest.plugin`."""
