"""What pytest's plugins see of one test: its reports as they come, until the verdict may yet change."""

from collections.abc import Callable
from typing import Any

import pytest

from disttest.plugin.reports import blank_report

_Show = Callable[[], Any]


class HeldReports:
    def __init__(self, item: pytest.Item) -> None:
        self.made: list[pytest.TestReport] = []
        """The reports of the present try. A rerun plugin may make several tries."""
        self.is_void = False
        """The test will run again from its start, so plugins see no more of this run."""
        self._item = item
        self._shown: list[pytest.TestReport] = []
        self._held: list[tuple[pytest.TestReport, _Show]] = []
        self._not_again: set[str | None] = set()

    def begin_try(self) -> None:
        self.made, self._shown = [], []

    def run_again(self) -> None:
        self.is_void = False
        self._not_again = {"start", *(each.when for each in self._shown if each.passed)}

    def start(self, show: _Show) -> Any:
        return [] if "start" in self._not_again else show()

    def log(self, report: pytest.TestReport, show: _Show, *, hold: bool) -> Any:
        if self.is_void or (report.passed and report.when in self._not_again):
            return []
        if report not in self.made:
            self.made.append(report)
        if hold or self._held:
            self._held.append((report, show))
            return []
        self._shown.append(report)
        return show()

    @property
    def failures(self) -> int:
        """How many failures pytest has not yet counted."""
        return sum(report.failed for report, _ in self._held)

    def unseen(self) -> list[pytest.TestReport]:
        """The reports that can still take a verdict. There is always one."""
        if found := [each for each in self.made if each not in self._shown]:
            return found
        report = blank_report(self._item, "teardown")  # A plugin has run the test in a way of its own.
        self._held.append((report, lambda: self._item.ihook.pytest_runtest_logreport(report=report)))
        return [report]

    def release(self, *, is_judged: bool = True) -> None:
        """Without a verdict, as when pytest is stopped, the test has not passed."""
        held, self._held = self._held, []
        for report, show in () if self.is_void else held:
            if is_judged or not (report.passed and report.when == "call"):
                show()
