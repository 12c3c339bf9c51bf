"""Marks that matter to both the planner and the workers. The planner does not load the messages."""

SHARING_MARKS = frozenset({"dependency", "depends", "incremental"})
"""The plugins behind these marks keep each test's outcome in the process, for later tests to skip by."""
