"""The runner's end of its workers: templates, sessions, output and signals."""
