"""JUnit, in and out."""
