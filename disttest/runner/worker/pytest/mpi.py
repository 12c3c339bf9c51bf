"""Ranks that disttest launches are no MPI job: each would be a world of one, in which a wrong test passes."""

import os
import sys

from disttest.runner.worker.agent import agent

ALLOWED = "DISTTEST_ALLOW_MPI"


def refusal() -> str:
    uses_mpi = "mpi4py.MPI" in sys.modules and agent.process.is_rank
    if not uses_mpi or os.environ.get("WORLD_SIZE", "1") == "1" or os.environ.get(ALLOWED):
        return ""
    return (
        "the tests import mpi4py.MPI, and each rank that disttest launches would be an MPI world of one; "
        f"run them with `mpirun -n N pytest`, or set {ALLOWED}=1 if they do not communicate through MPI"
    )
