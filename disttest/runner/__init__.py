"""Running tests, from a request to the journal. It is not called `run`, which is the API's function."""
