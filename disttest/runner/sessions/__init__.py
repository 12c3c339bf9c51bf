"""The sessions of pytest in which tests run: what each is opened with, its processes, and its end."""
