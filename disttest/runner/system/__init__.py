"""Linux's processes, cgroups, sockets and folders, for the runner and its workers alike."""
