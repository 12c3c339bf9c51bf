"""The messages between the runner and its workers. It imports only the standard library."""
