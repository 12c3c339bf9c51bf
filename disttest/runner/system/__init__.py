"""Linux's processes, cgroups and folders, for the runner and its workers alike."""
