"""The project's skiplists, for tests that pytest itself collects."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import pytest

from disttest.core.errors import InputError
from disttest.core.project import Project
from disttest.core.skiplists import Entry, SkipIndex, applies
from disttest.core.suite import Settings
from disttest.hardware.machine import Machine
from disttest.plugin.runner import Runner
from disttest.runner.plan.needs import resolve
from disttest.runner.protocol.events import AskMachine
from disttest.runner.suites.settings import apply_changes, read_mark
from disttest.runner.worker import fixtures
from disttest.runner.worker.pytest.xdist import without_group


class Skiplists:
    def __init__(self, project: Project, runner: Runner) -> None:
        self._root, self._runner = project.root, runner
        try:
            self._index = SkipIndex(project.skiplists((), ()))
        except InputError as error:
            raise pytest.UsageError(str(error)) from None

    def entry_for(self, node: pytest.Item | pytest.Collector) -> Entry | None:
        """The strongest entry that applies. The hardware is detected only if an entry's `when` asks."""
        # A file outside the project has no name but pytest's, as it has none but its id under `disttest run`.
        file, colons, name = node.nodeid.partition("::")
        file = next(iter(self._index.roots.names_of(node.path)), file or node.path.name)
        for entry, _ in self._index.all(file + colons + without_group(node, name), node.path):
            if not entry.when or applies(entry, self._facts(node)):
                return entry
        return None

    def around_import(self, call: Callable[[], Any], arguments: Mapping[str, Any]) -> Any:
        """A listed file that fails to import is skipped."""
        report, collector = call(), arguments["collector"]
        if report.failed and isinstance(collector, pytest.File) and (entry := self.entry_for(collector)):
            report.outcome, report.longrepr = "skipped", (str(collector.path), 1, f"Skipped: {entry.reason}")
        return report

    def _facts(self, node: pytest.Item | pytest.Collector) -> Mapping[str, Any]:
        settings, takes_device = Settings(), isinstance(node, pytest.Item) and fixtures.takes_device(node)
        if node.get_closest_marker(fixtures.MARK):
            with suppress(InputError):  # The test will fail with that error.
                settings = apply_changes(settings, read_mark(fixtures.settings_of(node), "", ()))
        return resolve(settings, (), self._machine, self._root, takes_device).facts

    @cached_property
    def _machine(self) -> Machine:
        answer = self._runner.connect().ask(AskMachine())
        if not answer.machine:
            pytest.exit(f"disttest: {answer.stops_run}", pytest.ExitCode.INTERNAL_ERROR)
        facts: dict[str, Any] = {**answer.machine, "backends": tuple(answer.machine["backends"])}
        return Machine(**facts)
