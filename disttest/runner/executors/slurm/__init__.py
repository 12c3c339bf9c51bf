"""Shards as Slurm jobs."""
