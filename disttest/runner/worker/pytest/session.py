"""A pytest session that the runner steers: it collects, and then runs tests itself or forks for each."""

import contextlib
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NoReturn

import pytest

from disttest.runner.protocol import events, requests
from disttest.runner.protocol.events import Collected, NotCollected, Verdict
from disttest.runner.protocol.requests import Boot, ForkTest, Leave, OpenSession
from disttest.runner.system import processes
from disttest.runner.worker import coverage
from disttest.runner.worker.agent import agent
from disttest.runner.worker.compat import cpython, hidden
from disttest.runner.worker.compat import multiprocessing as multiprocessing_private
from disttest.runner.worker.compat import pytest as private
from disttest.runner.worker.error_text import failure
from disttest.runner.worker.exiting import leave
from disttest.runner.worker.launchers import children, spawn, torchrun
from disttest.runner.worker.pytest import options, testing, xdist
from disttest.runner.worker.pytest.cases import Cases
from disttest.runner.worker.pytest.collecting import CollectionPlugin, exit_at_import
from disttest.runner.worker.pytest.items import dependence, describe, sort_as_named
from disttest.runner.worker.pytest.reports import ReportGate
from disttest.runner.worker.pytest.traces import traces_of
from disttest.runner.worker.templates import environment, files, fitness, forking, randomness, steps


def open_session(request: Boot, task: OpenSession) -> None:
    os.setpgid(0, 0)  # A test that signals its own group must not reach the templates.
    agent.attach(request.fork.context, task.process)
    children.install()
    torchrun.install()
    if agent.context.warm:
        spawn.install()
    hidden.unhide("pytest")
    steps.import_steps(request)
    testing.allow_interrupt()
    private.share_temporary_folders()
    SteeredSession(task).run()
    multiprocessing_private.abandon_children()


class SteeredSession:
    """Owns one call of `pytest.main`. It tells the runner either `Collected` or `NotCollected`, once."""

    def __init__(self, task: OpenSession) -> None:
        self._task = task
        self._reports = ReportGate()
        self._screen = self._reports.screen
        self._options = options.OptionsPlugin(task)
        self._collector = CollectionPlugin(task)
        self._arounds: dict[str, private.AroundHook] = {}
        self._importing = contextlib.ExitStack()
        self._header = ""
        self._cases: Cases | None = None
        self._leave: Leave | None = None
        self._has_failures = self._exited = False
        self._config: Any = None

    def run(self) -> None:
        # `python -m pytest` puts this first. We put it last, so that a checkout cannot shadow the installed
        # torch.
        sys.path[:] = self._task.sys_path or [*sys.path, os.getcwd()]
        arguments = options.command_line(self._task)
        options.pose_as_pytest(None, "", arguments)
        with self._importing:
            if self._task.may_fork:
                self._importing.enter_context(environment.without_starting_cuda())
                self._importing.enter_context(fitness.noting_threads())
            problem = self._call_pytest(arguments)
        if self._cases is None:
            seen = self._collector.not_collected if problem.outcome == "failed" else None
            agent.tell(seen or NotCollected(problem, exited=self._exited))
        elif problem.outcome == "failed" and not testing.is_interrupted:
            agent.tell(events.SessionFailed(problem))
        if hasattr(self._config, "workeroutput"):
            agent.tell(events.WorkerData(xdist.pack(self._config.workeroutput)))

    def _call_pytest(self, arguments: list[str]) -> Verdict:
        try:
            code = int(pytest.main(arguments, plugins=[self, self._options, self._collector]))
        except SystemExit as error:
            self._exited = True
            return failure(error) if self._cases and error.code else exit_at_import(error)
        except pytest.skip.Exception as skip:
            return Verdict("skipped", str(skip))
        except (Exception, KeyboardInterrupt, pytest.fail.Exception) as error:
            return failure(error)
        said, last = self._screen.take(), bool(self._leave and self._leave.last)
        if self._config is None and code == 0:  # pytest answers this before it calls any hook.
            self._collector.not_collected = NotCollected(Verdict("failed", options.no_run("--version")), True)
        if self._cases is None:
            return Verdict("failed", f"pytest stopped with exit code {code}", said)
        verdict = judge_exit_code(code, last=last, has_failures=self._has_failures, said=said)
        if said and last and self._task.role == "primary" and verdict.outcome == "passed":
            agent.tell(events.Printed(said))
        return verdict

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Any:
        self._config = config
        self._arounds.update(
            self._reports.arounds(config),
            pytest_sessionstart=self._around_start,
            pytest_collection_modifyitems=self._around_selection,
            pytest_collection_finish=self._around_count,
        )
        private.around_hooks(config, self._arounds)
        agent.share_captures(private.capture_files(config))
        yield

    def _around_start(self, call: Callable[[], Any], arguments: Mapping[str, Any]) -> Any:
        asked = not private.is_default(self._config, "reportchars")
        private.write_terminal_to(self._config, self._screen, short_summary=asked)
        agent.watch_stacks()  # pytest has pointed faulthandler at stderr.
        result = call()
        lines = self._screen.take().splitlines()
        self._header = "\n".join(line for line in lines if " test session starts " not in line)
        return result

    def _around_count(self, call: Callable[[], Any], arguments: Mapping[str, Any]) -> Any:
        self._screen.take()  # Drop the line "collecting ...".
        result = call()
        self._screen.say() if self._task.role == "primary" and not self._leave else self._screen.take()
        return result

    def _around_selection(self, call: Callable[[], Any], arguments: Mapping[str, Any]) -> Any:
        """The runner selects here, so that plugins such as syrupy know which tests do not run."""
        items = arguments["items"]
        if any("::" in each for each in self._task.order):  # pytest was given only the files of these ids.
            for each in (items, self._collector.found):
                sort_as_named(each, self._task.order)
        result = call()
        if self._cases or self._collector.not_collected:
            return result
        self._importing.close()
        if refused := options.mpi_refusal():
            self._collector.not_collected = NotCollected(Verdict("failed", refused), stops_run=True)
            return result
        found = list({id(item): item for item in (*self._collector.found, *items)}.values())
        cases = Cases(found)
        agent.tell(self._describe(found, items, cases))
        self._cases, self._offered, order = cases, list(items), agent.listen()
        if not isinstance(order, requests.Select):
            self._leave, order = order if isinstance(order, Leave) else Leave(), requests.Select(())
        if order.cases is not None:
            chosen = {id(cases.find(case)) for case in order.cases}
            if others := [item for item in items if id(item) not in chosen]:
                self._config.hook.pytest_deselected(items=others)
                items[:] = [item for item in items if id(item) in chosen]
        self._selected = list(items)
        return result

    def _describe(self, found: list[pytest.Item], items: list[pytest.Item], cases: Cases) -> Collected:
        unfit = fitness.lost_in_a_fork(_plugin_packages(self._config))
        collected = Collected(count=len(found), header=self._header, unfit=unfit)
        warnings = self._reports.take_warnings()
        if self._task.files is not None:
            return collected
        kept = set(map(id, items))
        return replace(
            collected,
            items=tuple(describe(item, cases.of(item), self._task.definitions) for item in items),
            deselected=tuple(cases.of(item) for item in found if id(item) not in kept),
            depends=dependence(found, items, self._config),
            options=self._options.for_runner,
            rootdir=str(self._config.rootpath),
            warnings=warnings,
            traces=traces_of(found, kept, cases),
        )

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        """Follow the runner's orders, in place of pytest's own loop over the tests."""
        if self._cases is None:
            return True
        self._session = session
        self._cases.drop({*map(id, self._selected)} - {*map(id, session.items)})
        tester = testing.Tester(session, self._task, self._collector, self._cases, self._reports)
        self._arounds.update(tester.arounds())
        if agent.process.is_rank:
            agent.answer_with(children.snapshot)
        self._leave = self._leave or self._follow_orders(tester)
        if self._leave.last and self._task.role != "worker":
            self._reports.show_final(self._task.reports)
        if not self._leave.last_of_root:
            private.write_terminal_to(self._config, self._screen, short_summary=False)
        self._has_failures = bool(session.testsfailed)
        ranks = int(os.environ.get("WORLD_SIZE", 1)) if agent.process.is_rank else 1
        plugin = session.config.pluginmanager.get_plugin(coverage.PLUGIN)
        coverage.hand_over(plugin, self._task, self._leave, agent.context.address.folder, ranks)
        return True

    def _follow_orders(self, tester: testing.Tester) -> Leave:
        workers = xdist.Controller(self._config)
        while order := agent.listen():
            match order:
                case requests.RunTests():
                    if self._task.role != "worker" and not tester.in_fork:
                        self._reports.show_final(self._task.reports)
                    tester.run(order)
                case requests.Canary():
                    randomness.note_seeds()
                    agent.tell(events.CanaryResult(fitness.why_forks_fail(order.gpu)))
                case requests.Serve():
                    self._serve(tester, agent.take_fds()[0])
                case requests.ConfigureWorker():
                    agent.tell(events.WorkerData(workers.configure(order)))
                case requests.WorkerDown():
                    workers.note_end(order)
                case Leave():
                    break
                case (
                    requests.Proceed()
                    | requests.Select()
                    | requests.Terminal()
                    | requests.EmptyStore()
                    | requests.Answer()
                ):
                    raise RuntimeError(f"a session that waits for a test was told {order}")
        if failed := tester.tear_down():
            agent.tell(events.TeardownFailed(failed))
        return order if isinstance(order, Leave) else Leave()

    def _serve(self, tester: testing.Tester, listener: int) -> None:
        # Make these once for all forks, and so that the session cleans them up.
        private.base_of_temporary_folders(self._config)
        multiprocessing_private.start_resource_tracker()
        processes.adopt_orphans()
        randomness.note_seeds()
        files.note_positions()
        context, agent.context = agent.context, replace(agent.context, in_test=False)
        if request := forking.serve(listener):
            self._test_in_fork(tester, request)
        processes.adopt_orphans(False)
        agent.context = context

    def _test_in_fork(self, tester: testing.Tester, request: Boot) -> NoReturn:
        try:
            task = request.fork.task
            assert isinstance(task, ForkTest)
            forking.take_on(request.fork)
            os.setpgid(0, 0)
            agent.attach(request.fork.context, task.process)
            private.take_captured(self._config)
            agent.share_captures(private.capture_files(self._config))
            cpython.disown_exit_handlers()
            testing.allow_interrupt()
            if task.process.is_rank:
                agent.answer_with(children.snapshot)
            tester.in_fork = True
            self._session.items = self._offered  # Some fixtures look at all the tests of the run.
            self._follow_orders(tester)
            _finish_fork(self._config)
            multiprocessing_private.abandon_children()
        except BaseException:
            tester.tear_down() if testing.is_interrupted else sys.excepthook(*sys.exc_info())
            leave(1)
        leave(0)


def _plugin_packages(config: pytest.Config) -> set[str]:
    """The installed plugins' own packages. A project that is also a plugin has its entry in a submodule."""
    modules = (getattr(plugin, "__name__", "") for plugin, _ in config.pluginmanager.list_plugin_distinfo())
    return {name.partition(".")[0] for name in modules if name.startswith("pytest_")}


def judge_exit_code(code: int, *, last: bool, has_failures: bool, said: str) -> Verdict:
    """Fail a session whose exit code its tests do not explain. Only the last has seen all the tests."""
    expected = {0, pytest.ExitCode.NO_TESTS_COLLECTED, pytest.ExitCode.TESTS_FAILED if has_failures else 0}
    if code in expected or not (last or code == pytest.ExitCode.INTERNAL_ERROR):
        return Verdict("passed")
    return Verdict("failed", f"a hook or plugin made pytest's exit code {code}", said)


def _finish_fork(config: pytest.Config) -> None:
    """Look for objects that leaked, as pytest does at the end of a session, which a fork never reaches."""
    filters = (*config.getini("filterwarnings"), *(config.option.pythonwarnings or ()))
    if any(each.startswith("error") for each in filters):
        try:
            private.raise_unraisable(config)
        except Exception as error:
            agent.tell(events.SessionFailed(failure(error)))
