"""The end of a session: its hooks see the run's results, and what they then do to pytest counts."""

import json
import os
from collections.abc import Generator
from typing import Any

import pytest

from disttest.protocol.events import SessionFailed, Verdict
from disttest.protocol.launch import WORKER_VARIABLE
from disttest.protocol.requests import Leave
from disttest.worker.agent import agent
from disttest.worker.compat.pytest import raise_unraisable, show_only_added_summaries
from disttest.worker.texts import failure


class Ending:
    """Knows the exit code that the tests alone would give pytest."""

    def __init__(self) -> None:
        self._last = False
        self._expected = {0, int(pytest.ExitCode.NO_TESTS_COLLECTED)}

    def finish(self, session: pytest.Session, order: Leave) -> None:
        """The last session over some files is as xdist's controller, and the others as its workers."""
        config, self._last = session.config, order.last
        if not order.last:
            worker = {
                "workerid": os.environ.get(WORKER_VARIABLE, "gw0"),
                "testrunuid": os.environ["DISTTEST_RUN"],
            }
            vars(config).update(workerinput=worker, workeroutput={})
        if order.last:
            show_only_added_summaries(config)
        if order.reports:
            _replay(session, order.reports)
        if session.testsfailed:
            self._expected.add(int(pytest.ExitCode.TESTS_FAILED))

    def judge(self, code: int) -> Verdict:
        if code in self._expected or not (self._last or code == pytest.ExitCode.INTERNAL_ERROR):
            return Verdict("passed")
        return Verdict("failed", f"a hook or plugin made pytest's exit code {code}")

    def finish_fork(self, config: pytest.Config) -> None:
        """A fork skips the end of its session, which is where pytest looks for objects that leaked."""
        filters = (*config.getini("filterwarnings"), *(config.option.pythonwarnings or ()))
        if any(each.startswith("error") for each in filters):
            try:
                raise_unraisable(config)
            except Exception as error:
                agent.tell(SessionFailed(failure(error)))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_report_teststatus(self) -> Generator[None, Any]:
        """Keeps pytest's dots out of the test's output."""
        outcome = yield
        if not outcome.excinfo and outcome.get_result():
            outcome.force_result((outcome.get_result()[0], "", ""))


def _replay(session: pytest.Session, path: str) -> None:
    config = session.config
    items = {item.nodeid: item for item in session.items}
    with open(path, encoding="utf-8") as file:
        for line in file:
            record = json.loads(line)
            if os.getpid() in record["ran_in"]:
                continue
            for data in record["reports"]:
                report = config.hook.pytest_report_from_serializable(config=config, data=data)
                if report.when == "setup":
                    config.hook.pytest_runtest_logstart(nodeid=report.nodeid, location=report.location)
                hooks = items[report.nodeid].ihook if report.nodeid in items else config.hook
                hooks.pytest_runtest_logreport(report=report)
                if report.when == "teardown":
                    config.hook.pytest_runtest_logfinish(nodeid=report.nodeid, location=report.location)


def is_watched(config: pytest.Config) -> bool:
    """Whether the project or a plugin could look at the results. If not, no report need be kept for them."""
    names = (
        "runtest_logstart",
        "runtest_logreport",
        "runtest_logfinish",
        "sessionfinish",
        "terminal_summary",
        "unconfigure",
    )
    hooks = (each for name in names for each in getattr(config.hook, f"pytest_{name}").get_hookimpls())
    modules = (getattr(hook.function, "__module__", None) or "" for hook in hooks)
    return any(not module.startswith(("_pytest.", "disttest.")) for module in modules)
