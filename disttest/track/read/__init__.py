"""Reading JUnit of any dialect, and runs, into one table of results."""
