"""A pytest session that the runner steers: it collects, and then runs tests itself or forks for each."""

import contextlib
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NoReturn

import pytest

from disttest.protocol import events, requests
from disttest.protocol.events import Collected, Imported, NotCollected, Verdict
from disttest.protocol.requests import Boot, Context, ForkTest, OpenSession
from disttest.system import processes
from disttest.worker.agent import agent
from disttest.worker.compat import cpython
from disttest.worker.compat import multiprocessing as private
from disttest.worker.compat.pytest import move_temporary_folder
from disttest.worker.exiting import leave
from disttest.worker.launchers import children, torchrun
from disttest.worker.pytest import marks, options
from disttest.worker.pytest.cases import Cases
from disttest.worker.pytest.collecting import Collector, exit_at_import
from disttest.worker.pytest.ending import Ending
from disttest.worker.pytest.testing import Tester, Warnings
from disttest.worker.templates import canary, environment, files, forking, living, randomness, signals
from disttest.worker.texts import failure

if TYPE_CHECKING:
    from typing_extensions import assert_never


def open_session(context: Context, task: OpenSession, *, forked: bool) -> None:
    os.setpgid(0, 0)  # A test that signals its own group must not reach the templates.
    agent.attach(context, task.process)
    children.install()
    torchrun.install()
    _begin_testing(task.one_thread and forked, processes.ignored_signals())
    Session(task, forked).run()
    private.abandon_children()


def _begin_testing(one_thread: bool, ignored_at_start: Sequence[int]) -> None:
    """Give a launched rank torchrun's signals, and the variables that torch read before they were set."""
    if agent.process.is_rank:
        inherited = signals.HANDLED_BY_TORCHRUN.intersection(ignored_at_start)
        signals.ignore_only({*processes.ignored_signals()} - inherited)
    environment.accept_at_load("PYTHONHASHSEED")
    if one_thread and (torch := sys.modules.get("torch")):
        torch.set_num_threads(1)
        environment.accept_at_load("OMP_NUM_THREADS")


class Session:
    """Owns one call of `pytest.main`. It tells the runner either `Collected` or `NotCollected`, once."""

    def __init__(self, task: OpenSession, forked: bool) -> None:
        self._task = task
        self._forked = forked
        self._ignored_at_start = processes.ignored_signals()
        self._options = options.Options(task)
        self._collector = Collector(task)
        self._warnings = Warnings()
        self._ending = Ending()
        self._watching = contextlib.ExitStack()
        self._variables = environment.Variables()
        self._draws = randomness.Draws()
        self._collected = False

    def run(self) -> None:
        # As under `python -m pytest`, but last, so that a checkout of torch cannot shadow the installed one.
        sys.path.append(os.getcwd())
        arguments = options.command_line(self._task)
        options.pose_as_pytest(arguments, ())
        plugins = [self, self._options, self._collector, self._warnings, self._ending]
        with self._watching:
            if self._forked:
                self._watching.enter_context(environment.watched(self._variables, self._on_read))
                self._draws = self._watching.enter_context(randomness.watched())
            problem = self._call_pytest(arguments, plugins)
        if not self._collected:
            seen = self._collector.not_collected
            agent.tell(seen if seen and problem.outcome == "failed" else NotCollected(problem))
        elif problem.outcome == "failed":
            agent.tell(events.SessionFailed(problem))

    def _call_pytest(self, arguments: list[str], plugins: list[object]) -> Verdict:
        try:
            code = int(pytest.main(arguments, plugins=plugins))
        except SystemExit as error:
            return failure(error) if self._collected and error.code else exit_at_import(error)
        except pytest.skip.Exception as skip:
            return Verdict("skipped", str(skip))
        except (Exception, pytest.fail.Exception) as error:
            return failure(error)
        if self._collected:
            return self._ending.judge(code)
        return Verdict("failed", f"pytest stopped with exit code {code}")

    def _on_read(self, name: str) -> None:
        # Such an import may go on to wait for the other ranks, so each rank must do it for itself.
        if name in self._task.unknown:
            agent.tell(events.NeedsRanks(variable=name))
            os._exit(0)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        """In place of pytest's own loop over the tests."""
        self._watching.close()
        if self._collector.not_collected:
            return True
        found = {id(item): item for item in (*self._collector.found, *session.items)}
        cases = Cases(found.values())
        tester = Tester(session, self._collector, cases, self._warnings, self._task.arguments)
        agent.tell(self._describe(session, list(found.values()), cases))
        self._collected = True
        if agent.process.is_rank:
            agent.answer_with(children.snapshot)
        self._ending.finish(session, self._follow_orders(session, tester))
        return True

    def _describe(self, session: pytest.Session, found: list[pytest.Item], cases: Cases) -> Collected:
        plugins = _plugin_packages(session.config)
        exclusive = living.held_exclusively(plugins)
        changed = environment.changed_for_libraries(os.environ, agent.slot.ignore_env)
        stale = tuple(name for name in changed if name in self._variables.written)
        owns = exclusive or living.lost_in_a_fork(plugins)
        imported = Imported(self._variables.read, stale, self._draws.source, owns, bool(exclusive))
        warnings = self._warnings.take()
        if self._task.files is not None:
            return Collected(imported, count=len(found))
        kept = {id(item): item for item in session.items}
        # Whatever a shuffling plugin did, so that every process and every shard agrees.
        ordered = (
            [item for item in found if id(item) in kept]
            if marks.is_shuffled(session.config)
            else list(kept.values())
        )
        return Collected(
            imported,
            items=tuple(
                marks.describe(item, cases.of(item), self._options.reruns, self._task.origins)
                for item in ordered
            ),
            deselected=tuple(cases.of(item) for item in found if id(item) not in kept),
            depends=marks.dependence(found, ordered),
            notices=tuple(self._options.notices),
            warnings=warnings,
            measures_coverage=self._options.measures_coverage,
        )

    def _follow_orders(self, session: pytest.Session, tester: Tester) -> requests.Leave:
        while order := agent.listen():
            match order:
                case requests.RunTest():
                    tester.run(order)
                case requests.Canary():
                    agent.tell(events.CanaryResult(canary.why_forks_fail(agent.slot.gpu)))
                case requests.Serve():
                    self._serve(session, tester, agent.take_fds()[0])
                case requests.Leave():
                    break
                case requests.Proceed() | requests.Terminal() | requests.EmptyStore():
                    raise RuntimeError(f"a session that waits for a test was told {order}")
                case _:
                    if TYPE_CHECKING:
                        assert_never(order)
        tester.tear_down()
        return order if isinstance(order, requests.Leave) else requests.Leave()

    def _serve(self, session: pytest.Session, tester: Tester, listener: int) -> None:
        processes.adopt_orphans()
        agent.context = replace(agent.context, in_test=False)
        reading = files.being_read()
        if request := forking.serve(listener):
            files.reopen(reading)
            self._test_in_fork(session, tester, request)
        processes.adopt_orphans(False)
        agent.context = replace(agent.context, in_test=True)

    def _test_in_fork(self, session: pytest.Session, tester: Tester, request: Boot) -> NoReturn:
        try:
            task = request.fork.task
            assert isinstance(task, ForkTest)
            environment.change(request.fork.env)
            os.setpgid(0, 0)
            agent.attach(request.fork.context, task.process)
            cpython.disown_exit_handlers()
            _begin_testing(task.one_thread, self._ignored_at_start)
            randomness.reseed()
            move_temporary_folder(session.config, task.temporary)
            if task.process.is_rank:
                agent.answer_with(children.snapshot)
            tester.in_fork = True
            self._follow_orders(session, tester)
            self._ending.finish_fork(session.config)
            private.abandon_children()
        except BaseException:
            sys.excepthook(*sys.exc_info())
            leave(1)
        leave(0)


def _plugin_packages(config: pytest.Config) -> set[str]:
    """The installed plugins' own packages. A project that is also a plugin has its entry in a submodule."""
    modules = (getattr(plugin, "__name__", "") for plugin, _ in config.pluginmanager.list_plugin_distinfo())
    return {name.partition(".")[0] for name in modules if name.startswith("pytest_")}
