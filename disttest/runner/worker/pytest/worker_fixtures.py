"""The plugin with xdist's fixtures, for launched ranks and for projects that lack xdist."""

import os

import pytest

from disttest.runner.protocol.launch import RUN_VARIABLE, WORKER_VARIABLE
from disttest.runner.worker.agent import agent


@pytest.fixture(scope="session")
def worker_id() -> str:
    if agent.process.is_rank:
        return f"gw{agent.process.rank}"
    return os.environ.get(WORKER_VARIABLE, "master")


@pytest.fixture(scope="session")
def testrun_uid() -> str:
    return os.environ[RUN_VARIABLE]
