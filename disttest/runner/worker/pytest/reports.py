"""What a session's plugins see of the tests: each test's reports once, with the runner's verdict.

They see them as they come while the runner can add nothing. From the moment that it may, the reports are
held back. The runner then writes the final ones to a file, from which the primary session shows them.
"""

import contextlib
import json
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from io import BufferedReader, FileIO, TextIOBase
from typing import Any, Protocol

import pytest

from disttest.runner.protocol.events import Printed
from disttest.runner.worker.agent import agent
from disttest.runner.worker.compat.pytest import AroundHook
from disttest.runner.worker.error_text import MAX_OUTPUT, clip
from disttest.runner.worker.pytest import reruns

_VERDICT = ("outcome", "longrepr", "wasxfail", "sections")
_MOST_WARNINGS = 20
_to_json = json.JSONEncoder(default=repr, skipkeys=True).encode
_from_json = json.JSONDecoder().decode


class Screen(TextIOBase):
    """What pytest and its plugins write to the terminal, kept for the runner to show."""

    encoding = "utf-8"

    def __init__(self) -> None:
        self._parts: list[str] = []

    def write(self, text: str) -> int:
        self._parts.append(text)
        return len(text)

    @contextlib.contextmanager
    def muted(self) -> Iterator[None]:
        length = len(self._parts)
        yield
        del self._parts[length:]

    def take(self) -> str:
        text = "".join(self._parts)
        self._parts.clear()
        return text.strip("\n") if text.strip() else ""

    def say(self) -> None:
        if self._parts and (text := self.take()):
            agent.tell(Printed(clip(text, 1 << 24)))


class RunningTest(Protocol):
    def holds_reports(self) -> bool: ...

    def on_report(self, report: pytest.TestReport) -> None: ...


class ReportGate:
    """Stands between pytest and its plugins, and lets each report through or holds it back."""

    def __init__(self) -> None:
        self.screen = Screen()
        self.shown = -1
        """How many of the test's reports the plugins have seen. -1: not even its start."""
        self._test: RunningTest | None = None
        self._reports: list[Any] = []
        self._warnings: list[dict[str, Any]] = []
        self._originals: dict[str, pytest.TestReport] = {}
        """The report objects that were held back, since JSON cannot carry all that plugins put on them."""
        self.held = False
        self._file, self._offset = -1, 0
        self._reruns: dict[str, int] = {}
        """The number of reruns of each test that the plugins have seen."""

    def arounds(self, config: pytest.Config) -> dict[str, AroundHook]:
        self._config = config
        names = ("logstart", "logreport", "logfinish")
        return {
            **{f"pytest_runtest_{name}": self._log for name in names},
            "pytest_warning_recorded": self._warn,
            "pytest_runtestloop": self._count_tests,
            "pytest_sessionfinish": self._judge_reruns,
        }

    def begin(self, test: RunningTest) -> None:
        self._test, self.held, self._reports, self._warnings, self.shown = test, False, [], [], -1

    def end(self) -> str:
        self._test = None
        try:
            return _to_json({"reports": self._reports, "warnings": self._warnings})
        except ValueError:  # A plugin's value contains itself. The runner then makes plain reports.
            return ""

    def take_warnings(self) -> tuple[str, ...]:
        """The first line of each distinct warning since the last call."""
        recorded, self._warnings = self._warnings, []
        return tuple(dict.fromkeys(map(_summary, recorded)))[:_MOST_WARNINGS]

    def _log(self, call: Callable[[], Any], arguments: Mapping[str, Any]) -> Any:
        __tracebackhide__ = True
        report = arguments.get("report")
        self.held = self._test is not None and (self.held or self._test.holds_reports())
        if not self.held:
            with self.screen.muted():  # Drop pytest's dots.
                call()
            self.shown = max(self.shown, 0) + (report is not None)
            if report is not None:
                self._reruns[report.nodeid] = getattr(report, "rerun", 0)
        if report is not None and self._test:
            self._test.on_report(report)
            data = self._config.hook.pytest_report_to_serializable(config=self._config, report=report)
            data["user_properties"] = [(str(name), str(value)) for name, value in report.user_properties]
            data["sections"] = [(title, clip(text, MAX_OUTPUT)) for title, text in report.sections]
            if self.held:
                data["original"] = f"{os.getpid()} {id(report)}"
                self._originals[data["original"]] = report
            self._reports.append(data)
        return []

    def _warn(self, call: Callable[[], Any], arguments: Mapping[str, Any]) -> Any:
        warned = arguments["warning_message"]
        kind = [warned.category.__module__, warned.category.__name__]
        place = {"filename": warned.filename, "lineno": warned.lineno, "nodeid": arguments["nodeid"]}
        self._warnings.append({"text": str(warned.message), "kind": kind, **place})
        return [] if self.held and self._test else call()

    def _count_tests(self, call: Callable[[], Any], arguments: Mapping[str, Any]) -> Any:
        """Count the tests that ran elsewhere, or pytest and its plugins would think that there were none."""
        result, session = call(), arguments["session"]
        session.testscollected = max(session.testscollected, len(self._reruns))
        return result

    def _judge_reruns(self, call: Callable[[], Any], arguments: Mapping[str, Any]) -> Any:
        result = call()
        reruns.judge(arguments["session"], sum(self._reruns.values()))
        return result

    def show_final(self, path: str) -> None:
        """Show the plugins the reports that the runner has written since, as lines of `inbox shown JSON`."""
        if self._file < 0:
            self._file = os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)
        with BufferedReader(FileIO(self._file, closefd=False)) as file:
            file.seek(self._offset)
            while (line := file.readline()).endswith(b"\n"):
                self._offset += len(line)
                inbox, shown, text = line.decode().split(" ", 2)
                is_own = int(inbox) == agent.context.address.inbox
                if not (is_own and shown == "all"):
                    self._show(_from_json(text), int(shown) if is_own else -1)

    def _show(self, record: dict[str, Any], shown: int) -> None:
        hook = self._config.hook
        if not (reports := reports_in(record, self._config)):
            return
        test = {"nodeid": reports[0].nodeid, "location": reports[0].location}
        if shown < 0:
            hook.pytest_runtest_logstart(**test)
        for report in reports[max(shown, 0) :]:
            if original := self._originals.pop(vars(report).pop("original", ""), None):
                # The copy's output was cut, and the runner has put that of the ranks after it.
                report.sections[: len(original.sections)] = original.sections
                vars(report).update(
                    {name: each for name, each in vars(original).items() if name not in _VERDICT}
                )
            hook.pytest_runtest_logreport(report=report)
        hook.pytest_runtest_logfinish(**test)
        show_warnings(record, self._config)


def reports_in(record: Mapping[str, Any], config: pytest.Config) -> list[pytest.TestReport]:
    """The reports in what `ReportGate.end` gave, with the tuples that JSON has turned into lists."""
    found = (config.hook.pytest_report_from_serializable(config=config, data=x) for x in record["reports"])
    reports = list(filter(None, found))
    for report in reports:
        report.location = tuple(reports[0].location)
        report.user_properties = list(map(tuple, report.user_properties))
        report.sections = list(map(tuple, report.sections))
        if isinstance(report.longrepr, list):
            report.longrepr = tuple(report.longrepr)
    return reports


def show_warnings(record: Mapping[str, Any], config: pytest.Config) -> None:
    for each in record["warnings"]:
        kind = getattr(sys.modules.get(each["kind"][0]), each["kind"][1], Warning)
        show_warning(config, kind, each["text"], each["nodeid"], each["filename"], each["lineno"])


def show_warning(config: pytest.Config, kind: Any, text: str, nodeid: str, file: str, line: int) -> None:
    """Put a warning in pytest's summary. No filter sees it, so it cannot become an error."""
    message = warnings.WarningMessage(text, kind, file, line)
    given = {"warning_message": message, "when": "runtest", "nodeid": nodeid, "location": None}
    config.hook.pytest_warning_recorded.call_historic(kwargs=given)


def _summary(warned: Mapping[str, Any]) -> str:
    text = warned["text"].strip().partition("\n")[0][:300]
    return f"{os.path.basename(warned['filename'])}:{warned['lineno']}: {warned['kind'][1]}: {text}"
