"""Where a run's tests execute: on this machine, or as Slurm jobs."""
