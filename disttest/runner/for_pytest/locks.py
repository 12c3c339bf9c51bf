"""The setting `lock` between xdist's workers, each of which has a scheduler, and maybe a runner, of its own.

A lock is an abstract socket's name. Only one process can bind it, and the kernel frees it if that one dies.
"""

import asyncio
import errno
import hashlib
import socket
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import ExitStack, asynccontextmanager

from disttest.runner.for_pytest.start import POLL_SECONDS


@asynccontextmanager
async def holding(names: Iterable[str], worker_env: Mapping[str, str]) -> AsyncIterator[None]:
    """`worker_env` has xdist's variables. Without xdist, there is nobody to take turns with."""
    run = worker_env.get("PYTEST_XDIST_TESTRUNUID")
    with ExitStack() as held:
        for name in sorted(names) if run else ():
            lock = held.enter_context(socket.socket(socket.AF_UNIX))
            while not _binds(lock, "\0disttest-" + hashlib.sha256(ascii((run, name)).encode()).hexdigest()):
                await asyncio.sleep(POLL_SECONDS)
        yield


def _binds(lock: socket.socket, address: str) -> bool:
    try:
        lock.bind(address)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return False
    return True
