"""The sessions of pytest that ended badly, whatever their tests did."""

import os
from collections.abc import Iterator
from dataclasses import replace

from disttest.core.ids import session_end_id
from disttest.core.result import Attempt, Result
from disttest.runner.attempt.verdict import first_line
from disttest.runner.protocol.events import Verdict
from disttest.runner.sessions.keys import FileSet

_MOST_FAILURES = 10


class SessionEnds:
    def __init__(self) -> None:
        self._failures: dict[str, tuple[str, dict[str, Attempt]]] = {}

    def note(self, files: FileSet, told: Verdict | None, end: Attempt | None = None) -> None:
        """Note any failure. `told` is the session's own account, and `end` that of its process's exit."""
        failures = [end] if end and end.outcome == "failed" else []
        if told:
            ranks = tuple(replace(rank, status="failed") for rank in end.ranks) if end else ()
            own = Attempt("failed", 0.0, "error", first_line(told.message), told.details, ranks=ranks)
            failures.insert(0, own)
        for failure in failures:
            only = os.path.relpath(files.files[0], files.root) if len(files.files) == 1 else files.suite
            _, known = self._failures.setdefault(session_end_id(only), (files.suite, {}))
            if len(known) < _MOST_FAILURES:
                known.setdefault(failure.message, failure)

    def take_results(self) -> Iterator[Result]:
        """One failed result for all the sessions over the same files."""
        failures, self._failures = self._failures, {}
        for test_id, (suite, by_message) in failures.items():
            first, *others = by_message.values()
            also = (f"Also: {each.message}\n{each.details}" for each in others)
            details = "\n\n".join([first.details, *also])
            yield Result(test_id, "failed", suite, (replace(first, details=details),))
