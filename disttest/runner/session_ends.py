"""What passes between a run's results and the end of pytest's sessions."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from disttest.model.errors import CannotRun
from disttest.model.ids import session_end_id
from disttest.model.result import Attempt, Result
from disttest.protocol.events import Verdict
from disttest.runner.attempt.verdict import first_line
from disttest.runner.templates.layers import FileSet

_MOST_FAILURES = 10


class SessionEnds:
    """Owns a file of pytest's reports for each set of files, and the failures of sessions that have ended."""

    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._reports: dict[FileSet, str] = {}
        self._failures: dict[str, tuple[str, dict[str, Attempt]]] = {}

    def reports_file(self, files: FileSet) -> str | None:
        return self._reports.get(files)

    def add_reports(
        self, files: FileSet, node: str, result: Result, reports: str, ran_in: Sequence[int]
    ) -> None:
        """`reports` are of the test's last attempt. A crash leaves none, or some that say "passed"."""
        failure = result.failure
        if failure and result.outcome == "failed" and '"outcome": "failed"' not in reports:
            location = [node.partition("::")[0], None, node.partition("::")[2]]
            made = {
                "$report_type": "TestReport",
                "nodeid": node,
                "location": location,
                "keywords": {},
                "when": "call",
            }
            reports = json.dumps([{**made, "outcome": "failed", "longrepr": failure.message}])
        path = self._reports.setdefault(files, f"{self._scratch}/reports-{len(self._reports)}")
        try:
            with open(path, "a", encoding="utf-8") as file:
                file.write(f'{{"ran_in": {list(ran_in)}, "reports": {reports or "[]"}}}\n')
        except OSError as error:
            raise CannotRun(f"cannot write {path}: {error.strerror}") from None

    def note(self, files: FileSet, told: Verdict | None, end: Attempt | None = None) -> None:
        """`told` is what the session said of its end, and `end` what became of its process."""
        failures = [end] if end and end.outcome == "failed" else []
        if told:
            ranks = tuple(replace(rank, status="failed") for rank in end.ranks) if end else ()
            failures.insert(
                0, Attempt("failed", 0.0, "error", first_line(told.message), told.details, ranks=ranks)
            )
        only = (
            Path(files.files[0]).relative_to(files.root).as_posix() if len(files.files) == 1 else files.suite
        )
        for failure in failures:
            _, known = self._failures.setdefault(session_end_id(only), (files.suite, {}))
            if len(known) < _MOST_FAILURES:
                known.setdefault(failure.message, failure)

    def take_results(self) -> Iterator[Result]:
        """One for the sessions over the same files, however many ended badly."""
        failures, self._failures = self._failures, {}
        for test_id, (suite, by_message) in failures.items():
            first, *others = by_message.values()
            details = "\n\n".join(
                [first.details, *(f"Also: {each.message}\n{each.details}" for each in others)]
            )
            yield Result(test_id, "failed", suite, (replace(first, details=details),))
