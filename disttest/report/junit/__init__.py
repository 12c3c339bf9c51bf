"""Writing JUnit."""
