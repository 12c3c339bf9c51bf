"""The journal of a run, and what is made from it: JUnit, the summary, GitHub's annotations and pages."""
