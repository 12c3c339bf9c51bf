"""What the commands use to detect the machine, collect tests and run them."""

import asyncio
import contextlib
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from disttest.core.accelerators import mask_variables
from disttest.core.errors import CannotRun
from disttest.core.plan import CollectedFile, PlannedTest
from disttest.core.result import Result
from disttest.core.suite import Jobs, Source, Suite
from disttest.hardware.machine import Machine
from disttest.runner.attempt.hangs import Sighting
from disttest.runner.collect.catalog import Catalog, FindSources
from disttest.runner.observer import Observer
from disttest.runner.protocol.names import server_socket
from disttest.runner.schedule.policy import Policy
from disttest.runner.schedule.scheduler import Scheduler
from disttest.runner.sessions.final_reports import Reported, Seen
from disttest.runner.sessions.pool import Pool
from disttest.runner.templates import hints
from disttest.runner.templates.libraries import Layer, early_env
from disttest.runner.workers import Workers

_NATIVE_HINT = "--native adds the frames of C and C++, for which it pauses each process."


class Runner:
    """Owns the pytest sessions of one run, and ends them at the end of the `with`.

    With `definitions`, each collected test says where it is defined. `to_run` has the files whose tests may
    run, so that the templates for their ranks can start early. It is None where tests are only listed.
    """

    def __init__(
        self,
        workers: Workers,
        suites: Sequence[Suite],
        jobs: Jobs = None,
        observer: Observer | None = None,
        *,
        definitions: bool = False,
        to_run: Sequence[Path] | None = None,
    ) -> None:
        workers.keeper.report_to(observer or Observer(), [Path.cwd(), *(suite.root for suite in suites)])
        self._workers, self._suites, self._jobs, self._to_run = workers, suites, jobs, to_run
        self._pool = Pool(workers.templates, workers.machine, definitions, runs=to_run is not None)
        self._catalog = Catalog(self._pool, jobs)
        self._stopped: CannotRun | None = None
        self._is_hurried = False
        self.socket = server_socket(workers.keeper.scratch)
        """Where it answers `disttest stacks`."""
        workers.keeper.server.show_stacks = self._show_stacks

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        with contextlib.suppress(KeyboardInterrupt):  # A second Ctrl-C cuts the teardown short.
            if kind is None and not self._workers.abort:
                self._workers.complete(self._pool.close_all())
                return
            self._workers.resume(after_signal=True)
            if not (self._workers.abort or self._is_hurried):
                self.interrupt()

    def interrupt(self) -> None:
        """Stop all tests as Ctrl-C does under pytest, so that their fixtures are torn down."""
        self._workers.cancel_tasks()
        self._workers.complete(self._pool.interrupt())

    def last_look(self) -> list[Sighting]:
        """After Ctrl-C: where the tests were. A second Ctrl-C cuts this short, and the teardown too."""
        if not isinstance(abort := self._workers.abort, KeyboardInterrupt):
            return []  # An edit has ended a round of `--watch`.
        self._workers.resume(after_signal=True)
        try:
            return self._workers.complete(self._look(native=True, is_last=True))
        except KeyboardInterrupt:
            self._is_hurried = True
            return []
        finally:
            self._workers.abort = self._workers.abort or abort

    async def _look(self, *, native: bool, is_last: bool) -> list[Sighting]:
        if drivers := self._pool.at_work():
            looks = [each.last_look() if is_last else each.glance(native=native) for each in drivers]
        else:
            looks = [each.look(native=native, is_last=is_last) for each in self._workers.keeper.all]
        return list(dict.fromkeys(filter(None, await asyncio.gather(*looks))))

    async def _show_stacks(self, native: bool) -> str:
        if not (found := await self._look(native=native, is_last=False)):
            return "The run was between tests, or its test ended while we looked. Ask again."
        hint = [] if native or self._pool.observer.hold else [_NATIVE_HINT]
        return "\n\n".join([*(each.text() for each in found), *hint])

    def detect(self) -> Machine:
        if self._pool.machine is None:
            self._pool.machine = self._workers.complete(self._detect())
        return self._pool.machine

    def collect(
        self, sources: Sequence[Source], *, finder: FindSources | None = None, ids: Sequence[str] = ()
    ) -> list[CollectedFile]:
        """List the tests in the order that pytest gives `ids`. A `finder` adds files that `sources` lacks."""
        return self._workers.complete(self._catalog.collect(sources, finder, ids))

    def recall(self, results: Iterable[tuple[PlannedTest, Result]]) -> None:
        """Show pytest's plugins the results from before a resumption, so that their reports are whole."""
        for test, result in results:
            nodeid = self._catalog.nodeid(test)
            self._pool.reports.add(test.source.suite.root, nodeid, result, Reported(), Seen())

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
        """`earlier` has the attempts of an interrupted run, and `first` the ids to begin with."""
        self.detect()  # The canary needs the real hardware, whatever machine is assumed.
        scheduler = Scheduler(self._pool, self._catalog, self._jobs, machine, policy, on_result)
        self._stopped = self._workers.complete(scheduler.run(tests, earlier or {}, timings or {}, first))

    def tests_at_once(self, tests: Sequence[PlannedTest]) -> int:
        scheduler = Scheduler(self._pool, self._catalog, self._jobs, self.detect(), Policy(), lambda _: None)
        return scheduler.tests_at_once(tests)

    def finish(self, on_result: Callable[[Result], None]) -> None:
        """End pytest's sessions. One that ends badly gives a result. Raises if a test stopped the run."""
        self._workers.complete(self._pool.finish())
        for result in self._pool.ends.take_results():
            on_result(result)
        self._workers.keeper.logs.put_in_place()
        if self._stopped:
            raise self._stopped

    async def _detect(self) -> Machine:
        """Import the libraries with the first suite's variables, so that its tests can share the import."""
        keeper, libraries = self._workers.keeper, self._workers.templates.libraries
        env = early_env(self._suites[0].settings.env) if self._suites else ()
        if any(name in mask_variables() or "{" in (value or "") for name, value in env):
            env = ()
        layer, whole = Layer(env, keeper.inherited.cores), keeper.environment(dict(env))
        if self._to_run and (settings := self._suites[0].settings).start != "cold":
            found = hints.of_files(self._to_run)
            if settings.launch == "ranks" or (found.heavy and found.starts_ranks):
                libraries.prepare(replace(layer, interpreter=1), whole)
        return await self._workers.detect(await libraries.template(layer, whole))
