"""pytest sessions that collect and run tests on the runner's orders."""
