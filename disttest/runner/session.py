"""The runner as the application sees it: detect, collect and run, with templates kept warm in between."""

import asyncio
import contextlib
import errno
import hashlib
import os
import resource
import signal
from collections.abc import Callable, Container, Coroutine, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import Any, TypeVar

from disttest.core.accelerators import mask_variables
from disttest.core.errors import CannotRun
from disttest.core.machine import Machine
from disttest.core.plan import CollectedFile, PlannedTest
from disttest.core.result import Result
from disttest.core.suite import Jobs, Source, Suite
from disttest.runner.collect.collection import Collection, Finder
from disttest.runner.hardware.detect import detect, machine_from_probe
from disttest.runner.processes import signals
from disttest.runner.processes.sessions.pool import Pool
from disttest.runner.processes.sessions.reports import Reported, Seen
from disttest.runner.processes.sessions.starts import Templates
from disttest.runner.processes.templates import hints
from disttest.runner.processes.templates.keeper import Keeper
from disttest.runner.processes.templates.libraries import Layer, Libraries, early_env
from disttest.runner.processes.templates.seats import Seats
from disttest.runner.processes.templates.template import Template
from disttest.runner.protocol.events import Probed
from disttest.runner.protocol.requests import Context, Fork, Inherited, Probe
from disttest.runner.schedule.observer import Observer
from disttest.runner.schedule.policy import Policy
from disttest.runner.schedule.scheduler import Scheduler
from disttest.runner.system import inheritance

_T = TypeVar("_T")
_INTERRUPTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PROBE_TIMEOUT = 120.0
_OF_MPIRUN = ("OMPI_COMM_WORLD_SIZE", "MPI_LOCALNRANKS")
_MOST_OPEN_FILES = 1 << 16


class Session:
    """Owns the event loop and all processes for the length of the `with`.

    Inside it, Ctrl-C and SIGTERM raise KeyboardInterrupt from these methods, and nowhere else.
    Sessions with the same `seed` iterate over sets in the same order, as the shards of a run must.
    With `origins`, each collected test says where it is written. `to_run` has the files whose tests may run,
    so that the templates for their ranks are started early.
    """

    def __init__(
        self,
        suites: Sequence[Suite],
        jobs: Jobs = None,
        observer: Observer | None = None,
        seed: str = "",
        *,
        origins: bool = False,
        to_run: Sequence[Path] | None = None,
    ) -> None:
        self._suites = suites
        self._origins, self._to_run = origins, to_run
        self._jobs = jobs
        self._detection: Template | None = None
        """The fork that detected the machine. It lives on where it holds a GPU's driver open."""
        self._observer = observer or Observer()
        digest = hashlib.blake2s(seed.encode() or os.urandom(8), digest_size=3).digest()
        self._hash_seed = str(int.from_bytes(digest, "big") + 1)
        self._task: asyncio.Task[Any] | None = None
        self._stopped: CannotRun | None = None
        self._abort: BaseException | None = None
        """What the method in progress, and any later one, is to raise."""

    def __enter__(self) -> "Session":
        if name := next(filter(os.environ.get, _OF_MPIRUN), None):
            raise CannotRun(
                f"mpirun has started disttest ({name} is set), and its tests cannot join that job; "
                "run them with `mpirun -n N pytest`, or start disttest without mpirun"
            )
        inherited = Inherited(**inheritance.read())
        self._open_files = soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        # Each rank costs us four descriptors.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _MOST_OPEN_FILES)), hard))
        self._loop = asyncio.new_event_loop()
        self._loop.set_exception_handler(self._on_error)
        self._ignored = inherited.ignored_signals
        for number in _INTERRUPTS:
            if number != signal.SIGHUP or number not in self._ignored:  # As nohup leaves it.
                self._loop.add_signal_handler(number, self._stop, KeyboardInterrupt())
        trees = [Path.cwd(), *(suite.root for suite in self._suites)]
        self._keeper = keeper = Keeper(self._loop, self._observer, trees, inherited)
        libraries = Libraries(keeper, self._hash_seed)
        self._templates = Templates(keeper, libraries, Seats(keeper, libraries))
        self._renew_pool(None)
        self._tick()
        return self

    def _renew_pool(self, machine: Machine | None) -> None:
        self._pool = Pool(self._templates, machine, origins=self._origins, runs=self._to_run is not None)
        self._collection = Collection(self._pool, self._jobs)

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: TracebackType | None) -> None:
        try:
            with contextlib.suppress(KeyboardInterrupt):
                if kind is None and not self._abort:
                    self._complete(self._pool.close_all())
                else:
                    self._interrupt()
        finally:
            self._cancel_tasks()
            self._keeper.close()
            self._loop.close()
            for number in {*_INTERRUPTS} & {*self._ignored}:  # Closing has set the defaults.
                signal.signal(number, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_NOFILE, self._open_files)

    def detect(self) -> Machine:
        if self._pool.machine is None:
            self._pool.machine = self._complete(self._detect())
        return self._pool.machine

    def collect(
        self,
        sources: Sequence[Source],
        *,
        cold: bool = False,
        finder: Finder | None = None,
        ids: Sequence[str] = (),
    ) -> list[CollectedFile]:
        """In pytest's order for those `ids`. With a `finder`, also the files that `sources` lacks."""
        return self._complete(self._collection.collect(sources, cold, finder, ids))

    def recall(self, results: Iterable[tuple[PlannedTest, Result]]) -> None:
        """Of an earlier part of the run, so that the reports of pytest's plugins are whole."""
        for test, result in results:
            self._pool.reports.add(
                test.source.suite.root, self._collection.nodeid(test), result, Reported(), Seen()
            )

    def run(
        self,
        tests: Sequence[PlannedTest],
        machine: Machine,
        policy: Policy,
        on_result: Callable[[Result], None],
        *,
        earlier: Mapping[str, Result] | None = None,
        timings: Mapping[str, float] | None = None,
        first: Container[str] = (),
    ) -> None:
        self.detect()  # The canary needs the real hardware, whatever is assumed.
        scheduler = Scheduler(self._pool, self._collection, self._jobs, machine, policy, on_result)
        self._stopped = self._complete(scheduler.run(tests, earlier or {}, timings or {}, first))

    def finish(self, on_result: Callable[[Result], None]) -> None:
        """End pytest's sessions. One that ends badly gives a result. Raises if a test stopped the run."""
        self._complete(self._pool.finish())
        for result in self._pool.ends.take_results():
            on_result(result)
        self._keeper.logs.put_in_place()
        if self._stopped:
            raise self._stopped

    def _interrupt(self) -> None:
        """A second Ctrl-C cuts this short."""
        if self._abort is None or isinstance(self._abort, KeyboardInterrupt):
            self._abort = None
            self._cancel_tasks()
            self._complete(self._pool.interrupt())

    def _cancel_tasks(self) -> None:
        if pending := asyncio.all_tasks(self._loop):
            for task in pending:
                task.cancel()
            self._loop.run_until_complete(asyncio.gather(*pending, return_exceptions=True))

    def _stop(self, error: BaseException) -> None:
        self._abort = self._abort or error
        if self._task:
            self._task.cancel()

    def _on_error(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """After an error in a callback, news may have been lost, and no later verdict could be trusted."""
        self._stop(context.get("exception") or RuntimeError(context["message"]))
        self._keeper.hub.shut()  # Or the callback would be called again at once.

    def _tick(self) -> None:
        """A stopped template would neither fork nor report exits, and an innocent test would time out."""
        signals.wake(self._keeper.hub.templates())
        self._loop.call_later(0.5, self._tick)

    def _complete(self, work: Coroutine[Any, Any, _T]) -> _T:
        self._task = task = self._loop.create_task(work)
        if self._abort:
            task.cancel()
        try:
            return self._loop.run_until_complete(task)
        except (asyncio.CancelledError, OSError) as caught:
            error = self._abort or caught
            if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
                limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
                raise CannotRun(
                    f"out of file descriptors: the limit is {limit}, and each rank takes four. "
                    "Raise it with `ulimit -n`, or run fewer tests at once with -j"
                ) from None
            raise error from None

    def _expects_ranks(self, files: Sequence[Path]) -> bool:
        found, settings = hints.of_files(files), self._suites[0].settings
        return settings.start != "cold" and (
            settings.launch == "ranks" or (found.heavy and found.starts_ranks)
        )

    async def _detect(self) -> Machine:
        """In a fork of the libraries that the tests will need anyway, which saves an import of torch."""
        env = early_env(self._suites[0].settings.env) if self._suites else ()
        if any(name in mask_variables() or "{" in (value or "") for name, value in env):
            env = ()
        layer, whole = Layer(env, self._keeper.inherited.cores), self._keeper.environment(dict(env))
        if self._to_run and self._expects_ranks(self._to_run):
            self._templates.libraries.prepare(replace(layer, interpreter=1), whole)
        libraries = await self._templates.libraries.template(layer, whole)
        probe = self._detection = self._keeper.new()
        probe.fork_from(libraries, Fork(Probe(), Context(probe.address)))
        if probed := await probe.wait_for(Probed, _PROBE_TIMEOUT):
            with contextlib.suppress(CannotRun):
                return machine_from_probe(probed.facts)
        # The fork may be to blame; a new interpreter has the last word.
        return await asyncio.to_thread(detect)
