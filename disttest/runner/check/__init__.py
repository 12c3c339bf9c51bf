"""`disttest check`: what is wrong with a project's suites and skiplists."""
