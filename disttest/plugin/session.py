"""The plugin's part in one session of pytest, from its start to its end."""

import os
import sys
import threading
from collections.abc import Callable, Generator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import pytest

from disttest.plugin.runner import HANG, WORKER_INPUT, Runner
from disttest.plugin.testing import Testing
from disttest.runner.templates import hints
from disttest.runner.worker import fixtures
from disttest.runner.worker.compat import plugin as private
from disttest.runner.worker.compat.pytest import AroundHook, around_hooks

if TYPE_CHECKING:
    from disttest.core.skiplists import Entry
    from disttest.core.suite import Settings
    from disttest.plugin.elsewhere import Elsewhere
    from disttest.plugin.skiplists import Skiplists

_NAME = "disttest-session"
_NO_RUN = ("collectonly", "setupplan", "showfixtures", "show_fixtures_per_test")
_IN_PLACE = {"launch", "timeout", "check_rank_exits", "start"}
"""The settings that need no session of the runner's."""
_TO_EXIT = 5.0
"""After a hang: the seconds for which Python waits at its exit for threads, which may be part of it."""
_is_on = False


def switch_on(session: pytest.Session, *, with_flag: bool) -> bool:
    """False for a pytest that a test runs in its own process. It is part of that test, and is left alone."""
    global _is_on
    config = session.config
    if config.pluginmanager.hasplugin(_NAME) or any(map(vars(config.option).get, _NO_RUN)):
        return True
    if _is_on:
        return False
    if threading.current_thread() is not threading.main_thread():
        raise pytest.UsageError("disttest needs signals, so pytest must run in the main thread")
    private.stop_rewriting(config, "disttest")
    plugin = Plugin(session, with_flag)
    _is_on = True
    config.add_cleanup(plugin.close)
    config.pluginmanager.register(plugin, _NAME)
    plugin.start()
    return True


def _timeout(text: str | None) -> float | None:
    if text is None:
        return None
    from disttest.core.config.nodes import SECONDS, Node
    from disttest.core.errors import InputError

    try:
        return float(SECONDS.read(Node.of(text, "--disttest-timeout")))
    except InputError as error:
        raise pytest.UsageError(str(error)) from None


def _skiplists(config: pytest.Config, runner: Runner) -> "Skiplists | None":
    """Those of the project that `disttest run` would find here, or else of the rootdir's."""
    here, top = config.invocation_params.dir, config.rootpath
    for start in (here, top) if here.is_relative_to(top) else (top, here):
        if any(os.path.isdir(up / "skiplists") for up in (start, *start.parents)):  # Spares slow imports.
            from disttest.core.project import project_around
            from disttest.plugin.skiplists import Skiplists

            if (project := project_around(start.resolve())).own_files("skiplist"):
                return Skiplists(project, runner)
    return None


def _settings_in_place(item: pytest.Item) -> "Settings | None":
    """Those of a marked test that can run in this process. A wrong mark is for the runner to report."""
    given = fixtures.settings_of(item)
    if given.get("launch") != "self" or not given.keys() <= _IN_PLACE:
        return None
    from disttest.core.errors import InputError
    from disttest.core.suite import Settings
    from disttest.runner.suites.settings import apply_changes, read_mark

    try:
        return apply_changes(Settings(), read_mark(given, "", ()))
    except InputError:
        return None


class Plugin:
    def __init__(self, session: pytest.Session, with_flag: bool) -> None:
        self._session, self._with_flag, config = session, with_flag, session.config
        self._runner = Runner(config, _timeout(config.option.disttest_timeout) if with_flag else None)
        self._skiplists = _skiplists(config, self._runner) if with_flag else None
        self._testing: Testing | None = None
        self._elsewhere: Elsewhere | None = None
        self._arounds: dict[str, AroundHook] = {}

    def start(self) -> None:
        config = self._session.config
        self._runner.start()
        if config.pluginmanager.hasplugin("dsession"):  # xdist's controller runs no test.
            return
        self._runner.begin_session(watches=self._with_flag)
        if self._with_flag:
            self._testing = Testing(self._session, self._runner, self._go_on_elsewhere)
            self._arounds.update(self._testing.arounds())
        self._arounds["pytest_runtest_protocol"] = self._around_test
        if self._skiplists:
            self._arounds["pytest_make_collect_report"] = self._skiplists.around_import
        around_hooks(config, self._arounds)
        os.register_at_fork(after_in_child=self._arounds.clear)

    def close(self) -> None:
        global _is_on
        _is_on = False
        self._arounds.clear()
        if self._testing:
            self._testing.close()
            if self._testing.has_interrupted:
                private.limit_wait_for_threads(_TO_EXIT, int(self._session.exitstatus))
        self._runner.close()

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[WORKER_INPUT] = self._runner.scratch

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_handlecrashitem(self, report: Any) -> None:
        if (file := Path(self._runner.scratch, HANG + report.node.gateway.id)).exists():
            message, _, details = file.read_text("utf-8").partition("\n")
            report.when, report.longrepr = "call", private.failure(report.location, message, details)

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if self._testing and isinstance(collector, pytest.Module) and collector.path.is_file():
            found = hints.of_file(collector.path)
            if found.heavy and found.starts_ranks:
                self._runner.expect_ranks(collector.path)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None]:
        stats = terminalreporter.stats
        if failures := [*stats.get("failed", ()), *stats.get("error", ())]:
            from disttest.plugin.terminal import fold_failures

            with pytest.MonkeyPatch.context() as patch:
                fold_failures(failures, self._session.config, patch)
                yield
        else:
            yield

    def pytest_enter_pdb(self) -> None:
        if self._testing:
            self._testing.suspend_limit()

    def _listing(self, item: pytest.Item) -> "Entry | None":
        return self._skiplists.entry_for(item) if self._skiplists else None

    def _runs_elsewhere(self, item: pytest.Item) -> bool:
        if item.get_closest_marker(fixtures.MARK) is None or fixtures.is_launched():
            return False
        if item.config.getoption("setuponly", False):
            return False
        return _settings_in_place(item) is None if self._with_flag else fixtures.lacks_ranks(item)

    def _other_sessions(self) -> "Elsewhere":
        from disttest.plugin.elsewhere import Elsewhere

        self._elsewhere = self._elsewhere or Elsewhere(self._session, self._runner, self._listing)
        return self._elsewhere

    def _around_test(self, call: Callable[[], Any], arguments: Mapping[str, Any]) -> Any:
        __tracebackhide__ = True
        is_marked = (item := arguments["item"]).get_closest_marker(fixtures.MARK) is not None
        if is_marked and self._runs_elsewhere(item):
            self._other_sessions().run(item, arguments["nextitem"], self._runs_elsewhere)
            return True
        if not self._testing:
            return call()
        return self._testing.run(
            item, call, self._listing(item), _settings_in_place(item) if is_marked else None
        )

    def _go_on_elsewhere(self, stuck: pytest.Item) -> NoReturn:
        """pytest cannot come back from this test. Run the rest in other sessions, and end in its place."""
        session = self._session
        self._arounds.clear()
        private.forget_fixtures(session)
        try:
            for item in session.items[session.items.index(stuck) + 1 :]:
                if session.shouldfail or session.shouldstop:
                    break
                self._other_sessions().run(item, None, lambda _: True)
            status = pytest.ExitCode.TESTS_FAILED if session.testsfailed else pytest.ExitCode.OK
        except KeyboardInterrupt:
            status = pytest.ExitCode.INTERRUPTED
        private.end_session(session, pytest.ExitCode.INTERRUPTED if session.shouldstop else status)
        sys.stdout.flush()
        os._exit(int(session.exitstatus))
