"""Reading a verdict from pytest's reports of a test, and writing another into them."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Literal

import pytest

from disttest.runner.worker.compat import plugin as private

if TYPE_CHECKING:
    from disttest.core.skiplists import Entry

Phase = Literal["setup", "call", "teardown"]


def blank_report(item: pytest.Item, when: Phase, seconds: float = 0.0) -> pytest.TestReport:
    keywords: dict[str, Literal[1]] = dict.fromkeys(item.keywords, 1)
    return pytest.TestReport(item.nodeid, item.location, keywords, "passed", None, when, duration=seconds)


def verdict_of(reports: Sequence[pytest.TestReport]) -> tuple[str, str, str]:
    """The outcome, its message and its details."""
    if failed := next((each for each in reports if each.failed), None):
        crash = getattr(failed.longrepr, "reprcrash", None)
        return "failed", crash.message if crash else failed.longreprtext, failed.longreprtext
    if skipped := next((each for each in _phases(reports).values() if each.skipped), None):
        return "xfailed" if hasattr(skipped, "wasxfail") else "skipped", "", ""
    return "passed", "", ""


def _phases(reports: Iterable[pytest.TestReport]) -> dict[str | None, pytest.TestReport]:
    """The test's own report of each phase. Those of its subtests come before that of its call."""
    return {each.when: each for each in reports if not hasattr(each, "context")}


def set_outcome(
    reports: Sequence[pytest.TestReport], outcome: str, message: str, details: str = "", when: str = ""
) -> None:
    """The outcome goes into the report of `when`, or else of the phase that did not pass, or of the call."""
    phases = _phases(reports)
    wrong = [each for each in phases.values() if not each.passed]
    deciding = phases.get(when) or next(iter(wrong), None) or phases.get("call") or reports[-1]
    for report in [deciding] if outcome == "failed" else reports:
        if outcome == "xfailed" and report.failed and hasattr(report, "context"):  # A subtest.
            report.outcome, report.wasxfail = "skipped", message
            continue
        report.outcome, report.longrepr = "passed", None
        vars(report).pop("wasxfail", None)
    if outcome == "failed":
        deciding.outcome, deciding.longrepr = "failed", private.failure(deciding.location, message, details)
    elif outcome == "skipped":
        file, line, _ = deciding.location
        deciding.outcome, deciding.longrepr = "skipped", (file, (line or 0) + 1, f"Skipped: {message}")
    elif outcome == "xfailed":
        deciding.outcome, deciding.longrepr, deciding.wasxfail = "skipped", details or message, message


def apply_entry(reports: Sequence[pytest.TestReport], entry: "Entry | None") -> None:
    """A skiplist's `xfail` is strict, and its `flaky` forgives a failure."""
    if entry is None or entry.action == "skip":
        return
    outcome, _, details = verdict_of(reports)
    if outcome == "failed":
        set_outcome(reports, "xfailed", entry.reason, details)
    elif outcome == "passed" and entry.action == "xfail":
        set_outcome(reports, "failed", f"[XPASS(strict)] {entry.reason} ({entry.path}:{entry.line})")
