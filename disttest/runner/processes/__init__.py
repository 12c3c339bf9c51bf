"""The runner's side of its workers: connections, output and signals."""
