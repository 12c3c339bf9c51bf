"""Processes, signals, cgroups and folders."""
