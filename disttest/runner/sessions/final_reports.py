"""The files from which a primary session's plugins learn of each result, in `worker/pytest/reports.py`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from disttest.core.errors import CannotRun
from disttest.core.result import Result

_PHASES = ("setup", "call", "teardown")
_NO_REPORTS = '{"reports": []'
_NOTHING = _NO_REPORTS + ', "warnings": []}'


@dataclass(frozen=True)
class Reported:
    """What pytest made of one attempt."""

    outcome: str = ""
    reports: str = ""
    """pytest's reports and warnings, as JSON."""
    outputs: Sequence[tuple[str, str]] = ()
    """The name of each process, with the output that pytest did not capture."""

    def says(self, outcome: str) -> bool:
        """Whether pytest's reports have that outcome already. To pytest, a strict xpass is a failure."""
        return outcome == self.outcome.replace("xpassed", "failed")


@dataclass(frozen=True)
class Seen:
    """How much of a test the plugins of the session in which it first ran have been shown."""

    inbox: int = -1
    reports: int | None = -1
    """The number of reports shown; -1 for not even the test's start, and None for all."""


class FinalReports:
    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._files: dict[Path, str] = {}
        self._lines: dict[Path, list[str]] = {}

    def file(self, root: Path) -> str:
        return self._files.setdefault(root, f"{self._scratch}/reports-{len(self._files)}")

    def has_any(self, root: Path) -> bool:
        return root in self._lines

    def add(self, root: Path, nodeid: str, result: Result, reported: Reported, seen: Seen) -> None:
        text, outcome = reported.reports or _NOTHING, outcome_for_pytest(result)
        is_changed = not reported.says(outcome) or text.startswith(_NO_REPORTS)
        if is_changed or reported.outputs:
            record = json.loads(text)
            reports = record["reports"]
            if is_changed:
                reports[:] = _with_outcome(reports, nodeid, outcome, result, seen.reports or 0)
            for report in (each for each in reports if each.get("when") != "setup"):
                report["sections"] += [[f"Captured stdout of {who}", said] for who, said in reported.outputs]
            text = json.dumps(record)
        lines = self._lines.setdefault(root, [])
        lines.append(f"{seen.inbox} {'all' if seen.reports is None else seen.reports} {text}\n")
        if len(lines) > 1000:
            self.flush()

    def flush(self) -> None:
        for root, lines in self._lines.items():
            try:
                if lines:
                    with open(self.file(root), "a", encoding="utf-8") as file:
                        file.writelines(lines)
            except OSError as error:
                raise CannotRun(f"cannot write {self.file(root)}: {error.strerror}") from None
            lines.clear()


def outcome_for_pytest(result: Result) -> str:
    if result.fails_run:
        return "failed"
    return {"failed": "xfailed", "flaky": "passed", "xpassed": "passed"}.get(result.outcome, result.outcome)


def _with_outcome(reports: list[Any], nodeid: str, outcome: str, result: Result, shown: int) -> list[Any]:
    file, _, name = nodeid.partition("::")
    if not any(each.get("when") == "call" for each in reports):
        blank = {"$report_type": "TestReport", "nodeid": nodeid, "location": [file, None, name]}
        reports = [{**blank, "when": when, "sections": [], "keywords": {}} for when in _PHASES]
        reports[1]["duration"] = result.duration
    later = reports[max(shown, 0) :] or reports
    for report in later:
        report.update(outcome="passed", longrepr=None)
        report.pop("wasxfail", None)
    own = (each for each in later if each.get("$report_type") == "TestReport" and each["when"] != "setup")
    report, failure = next(own, later[-1]), result.failure
    if outcome == "failed":
        text = f"{failure.message}\n\n{failure.details}" if failure else f"{result.outcome}: {result.reason}"
        report.update(outcome="failed", longrepr=text)
    elif outcome == "skipped":
        report.update(outcome="skipped", longrepr=[file, 1, f"Skipped: {result.reason}"])
    elif outcome == "xfailed":
        report.update(outcome="skipped", longrepr=result.reason, wasxfail=result.reason)
    return reports
