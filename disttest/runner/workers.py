"""The event loop and the shared templates, which can serve one run after another."""

import asyncio
import errno
import hashlib
import os
import resource
import signal
import socket
from collections.abc import Coroutine
from functools import partial
from typing import Any, TypeVar

from disttest.core.errors import CannotRun
from disttest.hardware.machine import Machine
from disttest.runner.hardware.detect import driver_fault, machine_from_probe, run_probe
from disttest.runner.processes import signals
from disttest.runner.protocol.edited_files import EditedFiles
from disttest.runner.protocol.events import Probed
from disttest.runner.protocol.requests import Probe
from disttest.runner.sessions.starts import Templates
from disttest.runner.system.inheritance import Inherited
from disttest.runner.templates.keeper import Keeper, Template
from disttest.runner.templates.libraries import Libraries
from disttest.runner.templates.seats import Seats

_T = TypeVar("_T")
_INTERRUPTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PROBE_TIMEOUT = 120.0
_MPIRUN_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "MPI_LOCALNRANKS")
_MOST_OPEN_FILES = 1 << 16


class Workers:
    """Owns the event loop and every worker process for the length of the `with`.

    Inside it, Ctrl-C and SIGTERM raise KeyboardInterrupt from `complete`, and nowhere else.
    Workers with the same `seed` iterate over sets in the same order, as the shards of a run must.
    All import the `edited` texts in place of those files. `listener` is the `Keeper`'s.
    """

    def __init__(
        self, seed: str = "", edited: EditedFiles | None = None, listener: socket.socket | None = None
    ) -> None:
        self._edited, self._listener = edited, listener
        self.machine: Machine | None = None
        """None until it has been detected."""
        self.abort: BaseException | None = None
        """What `complete` raises from now on, after a signal or an error in a callback."""
        digest = hashlib.blake2s(seed.encode() or os.urandom(8), digest_size=3).digest()
        self._hash_seed = str(int.from_bytes(digest, "big") + 1)
        self._probe: Template | None = None
        """The fork that detected the machine. Where there are GPUs, it stays to keep their driver open."""
        self._task: asyncio.Task[Any] | None = None
        self._is_cancelled = False

    def __enter__(self) -> "Workers":
        if not self._listener and (name := next(filter(os.environ.get, _MPIRUN_VARIABLES), None)):
            raise CannotRun(
                f"mpirun has started disttest ({name} is set), and its tests cannot join that job; "
                "run them with `mpirun -n N pytest`, or start disttest without mpirun"
            )
        inherited = Inherited.now()
        self._open_files = soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        # Each rank costs us four descriptors.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _MOST_OPEN_FILES)), hard))
        self.loop = asyncio.new_event_loop()
        self.loop.set_exception_handler(self._on_error)
        for number in _INTERRUPTS:
            if number != signal.SIGHUP or number not in inherited.ignored_signals:  # nohup ignores SIGHUP.
                self.loop.add_signal_handler(number, self._on_signal)
        self.keeper = Keeper(self.loop, inherited, self._listener)
        if self._edited:
            self.keeper.add_edited_files(self._edited)
        libraries = Libraries(self.keeper, self._hash_seed)
        self.templates = Templates(self.keeper, libraries, Seats(self.keeper, libraries))
        self._wake_templates()
        return self

    def __exit__(self, *error: object) -> None:
        self.cancel_tasks()
        self.keeper.close()
        self.loop.close()
        # Closing the loop has given these signals their default handlers.
        for number in {*_INTERRUPTS} & {*self.keeper.inherited.ignored_signals}:
            signal.signal(number, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_NOFILE, self._open_files)

    def complete(self, work: Coroutine[Any, Any, _T]) -> _T:
        """Run the event loop until `work` is done, and return its result."""
        self._task = task = self.loop.create_task(work)
        if self.abort or self._is_cancelled:
            task.cancel()
        try:
            return self.loop.run_until_complete(task)
        except (asyncio.CancelledError, OSError) as caught:
            error = self.abort or (KeyboardInterrupt() if self._is_cancelled else caught)
            if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
                limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
                raise CannotRun(
                    f"out of file descriptors: the limit is {limit}, and each rank takes four. "
                    "Raise it with `ulimit -n`, or run fewer tests at once with -j"
                ) from None
            raise error from None

    @property
    def is_busy(self) -> bool:
        return bool(self._task and not self._task.done())

    def cancel(self) -> None:
        """Have `complete` raise KeyboardInterrupt, as after Ctrl-C, until `resume` is called."""
        self._is_cancelled = True
        if self._task:
            self._task.cancel()

    def resume(self, *, after_signal: bool = False) -> None:
        """Let `complete` work again after `cancel`, and if asked also after a signal."""
        self._is_cancelled = False
        if after_signal and isinstance(self.abort, KeyboardInterrupt):
            self.abort = None

    def cancel_tasks(self) -> None:
        if pending := asyncio.all_tasks(self.loop):
            for task in pending:
                task.cancel()
            self.loop.run_until_complete(asyncio.gather(*pending, return_exceptions=True))

    async def detect(self, libraries: Template) -> Machine:
        """Ask a fork of the libraries, which the tests need anyway. That saves an import of torch."""
        probe = self._probe = self.keeper.fork(libraries, Probe())
        probed = await probe.wait_for(Probed, _PROBE_TIMEOUT)
        # A fork cannot use a driver that its parent's imports have started. So only a new interpreter
        # can show that the driver itself is at fault.
        if probed is None or driver_fault(probed.facts):
            probed = Probed(await asyncio.to_thread(run_probe))
        self.machine = machine_from_probe(probed.facts)
        return self.machine

    def keep_only_libraries(self) -> None:
        """Between runs, end every process but the probe and the templates that hold none of the project."""
        kept = self.templates.libraries.keep_alive() | self.templates.seats.keep_libraries()
        if self._probe and self._probe.connection and not self._probe.connection.closed:
            kept.add(self._probe)
        self.complete(self.keeper.keep_only(kept))

    def _on_signal(self) -> None:
        interrupt, hold = partial(self._abort_with, KeyboardInterrupt()), self.keeper.observer.hold
        if not (hold and hold.puts_off(interrupt)):
            interrupt()

    def _abort_with(self, error: BaseException) -> None:
        self.abort = self.abort or error
        if self._task:
            self._task.cancel()

    def _on_error(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """After an error in a callback, messages may be lost, and no later verdict could be trusted."""
        self._abort_with(context.get("exception") or RuntimeError(context["message"]))
        self.keeper.server.shut()  # Otherwise the callback would be called again at once.

    def _wake_templates(self) -> None:
        """A template that a signal has stopped neither forks nor reports exits, so tests would time out."""
        signals.wake(self.keeper.server.templates())
        self.loop.call_later(0.5, self._wake_templates)
