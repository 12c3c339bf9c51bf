"""The pytest plugin that imports the files that the runner wants, and notes what goes wrong in them."""

import os
import traceback
from collections.abc import Generator
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from disttest.core.pytest_options import InPytest, Wishes
from disttest.core.text import frames_in
from disttest.runner.protocol.events import Importing, ImportProblem, NotCollected, Phase, Verdict
from disttest.runner.protocol.requests import OpenSession, Proceed
from disttest.runner.worker.agent import agent
from disttest.runner.worker.compat.pytest import (
    after_import,
    error_of,
    failed_conftest,
    file_of_failures,
    replace_findings,
    take_captured,
    unwrapped,
    value_counts,
)
from disttest.runner.worker.error_text import MAX_OUTPUT, captured, clip, headline
from disttest.runner.worker.pytest.options import refusal
from disttest.runner.worker.pytest.parsing import complaint
from disttest.runner.worker.pytest.scripts import Neighbours, run_main_block
from disttest.runner.worker.templates import environment


class CollectionPlugin:
    def __init__(self, task: OpenSession) -> None:
        self.found: list[pytest.Item] = []
        """All items in the order of the source, before any is deselected."""
        self.problems: dict[Path, Verdict] = {}
        """The failure or skip of each file or folder that had one."""
        self.not_collected: NotCollected | None = None
        """Why pytest did not get as far as its tests, where a hook saw that."""
        self._task = task
        self._lists = task.files is None
        self._wanted = dict.fromkeys(task.files or (), True)
        self._targets = set(map(Path, task.paths if task.files is None else task.files))
        self._above = {folder for path in self._targets for folder in path.parents}
        self._file: Path | None = None
        self._environment: dict[str, str] | None = None
        self._scripts, self._neighbours = {each.path: each for each in task.scripts}, Neighbours()
        self._importing = False
        self._wishes = Wishes()
        self._folders: dict[pytest.Collector, list[Any]] = {}
        """What each folder holds. pytest would search it again for each of its files that is named."""

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_parse(self, pluginmanager: pytest.PytestPluginManager) -> Generator[None, Any]:
        outcome = yield
        if outcome.excinfo:
            error = unwrapped(outcome.excinfo[1])
            refused = isinstance(error, pytest.UsageError)
            config: Any = pluginmanager.get_plugin("pytestconfig")
            self.not_collected = NotCollected(
                Verdict("failed", complaint(error)),
                refused,
                conftest=failed_conftest(outcome.excinfo[1]),
                known_options=tuple(value_counts(config)) if refused else (),
            )
        elif message := refusal(self._task, outcome.get_result()):
            self.not_collected = NotCollected(Verdict("failed", message), True)
        else:
            self._wishes = Wishes.of(vars(outcome.get_result().option))

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.not_collected = NotCollected(Verdict("failed", headline(excinfo.value)))

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        if isinstance(excinfo.value, pytest.exit.Exception):
            verdict = Verdict("failed", f"pytest.exit was called: {excinfo.value.msg}")
            self.not_collected = NotCollected(verdict, stops_run=True)

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        if collection_path in self._above or collection_path in self._targets:
            return None if self._lists else False
        if collection_path.name == "__init__.py" or not self._targets.isdisjoint(collection_path.parents):
            return None
        return True

    def pytest_pycollect_makeitem(self) -> None:
        if self._importing:
            self._importing = False
            agent.tell(Phase("collection"))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any]:
        is_file = isinstance(collector, pytest.File) and not isinstance(collector, pytest.Package)
        if is_file and not self._begin(collector):
            replace_findings(collector, [])
        elif isinstance(collector, pytest.Package) or not collector.path.is_file():
            self._end_file()
        if collector in self._folders:
            replace_findings(collector, self._folders[collector])
        outcome = yield
        if outcome.excinfo and isinstance(error := outcome.excinfo[1], SystemExit):
            self._on_exit(collector, error)
            outcome.force_result(pytest.CollectReport(collector.nodeid, "passed", None, []))
        elif not outcome.excinfo and not (report := outcome.get_result()).passed:
            self._on_problem(collector, report)
        elif not outcome.excinfo and isinstance(collector, getattr(pytest, "Directory", ())):
            self._folders[collector] = list(report.result)

    def _begin(self, collector: pytest.Collector) -> bool:
        """Whether to import the file. Several collectors may come for one."""
        path, name = collector.path, str(collector.path)
        if path != self._file and self._wanted.get(name, self._lists):
            self._restore_environment()
            self._file, self._importing = path, True
            agent.tell(Importing(name, self._in_pytest(collector)))
            if self._lists:
                self._wanted[name] = agent.listen() == Proceed(True)
            if self._wanted[name]:
                self._prepare_import(collector)
        return self._wanted.get(name, False)

    def _prepare_import(self, collector: pytest.Collector) -> None:
        if self._task.folder:
            os.chdir(self._task.folder)
        if script := self._scripts.get(str(collector.path)):
            # Its changes to the environment must not reach the next file.
            self._environment = None if script.is_alone else dict(os.environ)
            self._neighbours.enter(script)
            if script.is_pytorchs and isinstance(collector, pytest.Module):
                after_import(collector, partial(run_main_block, script))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self) -> Generator[None, Any]:
        self._end_file()
        outcome = yield
        # For example, a bad -m expression.
        if outcome.excinfo and isinstance(error := outcome.excinfo[1], pytest.UsageError):
            self.not_collected = NotCollected(Verdict("failed", str(error)), True)

    def _end_file(self) -> None:
        if self._file:
            self._file = None
            self._restore_environment()
            agent.tell(Importing(""))

    def _restore_environment(self) -> None:
        if self._environment is not None:
            environment.replace(self._environment)
            self._environment = None

    def _on_exit(self, collector: pytest.Collector, error: SystemExit, output: str = "") -> None:
        """What the file printed is its reason. Under --capture=sys, only this process has it."""
        output += take_captured(collector.config)[-MAX_OUTPUT:]
        self._note(collector, exit_at_import(error), output, exited=True)

    def _on_problem(self, collector: pytest.Collector, report: pytest.CollectReport) -> None:
        if report.skipped:
            self._note(collector, Verdict("skipped", skip_reason(report)))
            return
        text, raised = report.longreprtext, error_of(report)
        if raised and isinstance(raised, SystemExit):  # Only older releases of pytest catch this.
            self._on_exit(collector, raised, captured(report.sections))
            return
        message = headline(unwrapped(raised)) if raised else text
        if raised and not frames_in(text):  # As under --tb=no.
            frames = traceback.extract_tb(unwrapped(raised).__traceback__)
            own = [
                each for each in frames if Path(each.filename).name in (collector.path.name, "conftest.py")
            ]
            text += "".join(f'\n  File "{each.filename}", line {each.lineno}' for each in own[-1:])
        verdict = Verdict("failed", message.removeprefix("CollectError: "), clip(text))
        if isinstance(collector, pytest.Session):
            self.not_collected = NotCollected(verdict, conftest=failed_conftest(raised) if raised else "")
        else:
            clashes = text.startswith("import file mismatch")
            self._note(collector, verdict, captured(report.sections), clashes=clashes)

    def _note(self, collector: pytest.Collector, verdict: Verdict, output: str = "", **kind: bool) -> None:
        path = collector.path.parent if collector.path.name == "__init__.py" else collector.path
        earlier = self.problems.get(path)
        if earlier is None or (verdict.outcome, earlier.outcome) == ("failed", "skipped"):
            self.problems[path] = verdict
            if self._lists:
                known = self._in_pytest(collector)
                agent.tell(ImportProblem(str(path), verdict, output=output, in_pytest=known, **kind))
                agent.listen()

    def _in_pytest(self, collector: pytest.Collector) -> InPytest:
        return InPytest(collector.nodeid.partition("::")[0], file_of_failures(collector.config), self._wishes)

    def problem_of(self, file: Path) -> Verdict | None:
        return next((self.problems[path] for path in (file, *file.parents) if path in self.problems), None)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self.found.append(item)


def skip_reason(report: pytest.CollectReport | pytest.TestReport) -> str:
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
    return clip(reason.removeprefix("Skipped: "))


def exit_at_import(error: SystemExit) -> Verdict:
    if error.code in (0, None):
        return Verdict("skipped", "the file called sys.exit(0) at import")
    where = "".join(traceback.format_tb(error.__traceback__)[-1:])
    return Verdict("failed", f"the file called sys.exit({error.code!r}) at import", where)
