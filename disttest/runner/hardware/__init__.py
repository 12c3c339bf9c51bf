"""Detecting this machine, device masks, and virtual GPUs."""
