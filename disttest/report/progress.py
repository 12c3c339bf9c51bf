"""A run's progress on stderr: a live bar on a terminal, and a plain line a test elsewhere."""

import contextlib
import os
import sys
from collections import Counter
from typing import Any

from disttest.core.ids import is_session_end
from disttest.core.result import Result
from disttest.core.text import one_line, printable

_LETTERS = {"passed": ".", "skipped": "s", "xfailed": "x", "not_run": ""}
_LETTERS_A_LINE = 80


class ProgressDisplay:
    """`verbosity` is pytest's. Above 0 every test gets a line, and below 0 only one that failed."""

    def __init__(self, total: int, verbosity: int = 0, *, live: bool = True) -> None:
        self.verbosity = verbosity
        self._letters = 0
        """How many tests stand as letters on the line that is still open."""
        self._total = total
        self._counts: Counter[str] = Counter()
        self._bar: Any = None
        self._live = live and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"

    def __enter__(self) -> "ProgressDisplay":
        if self._live:
            from rich import progress
            from rich.console import Console

            self._bar = progress.Progress(
                progress.SpinnerColumn(),
                progress.BarColumn(bar_width=24),
                progress.MofNCompleteColumn(),
                progress.TextColumn("{task.description}", markup=False),
                progress.TimeElapsedColumn(),
                progress.TextColumn("left:"),
                progress.TimeRemainingColumn(),
                console=Console(stderr=True),
                transient=True,
                refresh_per_second=4,
                speed_estimate_period=3600,
            )
            self._task = self._bar.add_task("importing", total=self._total or None)
            self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.go_plain()
        self._end_letters()

    def go_plain(self) -> None:
        """Take the live bar away, and print a line for each test from now on."""
        if self._bar:
            self._bar.stop()
            self._bar = None

    def set_total(self, total: int) -> None:
        self._total = total
        if self._bar:
            self._bar.update(self._task, total=total, description=self._tally() or "starting")

    def finished(self, result: Result) -> None:
        if is_session_end(result.id):
            self.say(f"{result.outcome}: {one_line(result.id)}")
            return
        self._counts[result.outcome] += 1
        done = self._counts.total()
        if self._bar:
            # Tests that cost no process say nothing about the pace, which the estimate rests on.
            if result.attempts:
                self._bar.advance(self._task)
            else:
                self._bar.tasks[0].completed += 1
            self._bar.update(self._task, description=self._tally())
        if self.verbosity < 0 and result.outcome in _LETTERS:
            self._add_letter(_LETTERS[result.outcome])
        elif not self._bar or self.verbosity > 0 or result.fails_run or result.outcome == "flaky":
            place = f"[{done:>{len(str(self._total))}}/{self._total}]"
            why = f" ({one_line(result.reason, 200)})" if result.reason and self.verbosity > 0 else ""
            self.say(f"{place} {result.outcome:<7} {result.duration:6.2f}s {one_line(result.id)}{why}")

    def say(self, text: str) -> None:
        if self._bar:
            self._bar.console.print(
                printable(text), markup=False, highlight=False, emoji=False, soft_wrap=True
            )
        else:
            self._end_letters()
            _write(f"{printable(text)}\n")

    def _add_letter(self, letter: str) -> None:
        """In place of a bar, since a CI system may end a job that is silent for long."""
        if letter and not self._bar:
            _write(letter)
            self._letters += 1
            if self._letters == _LETTERS_A_LINE:
                self._end_letters()

    def _end_letters(self) -> None:
        if self._letters:
            self._letters = 0
            _write("\n")

    def _tally(self) -> str:
        return ", ".join(f"{count} {outcome}" for outcome, count in self._counts.most_common())


def _write(text: str) -> None:
    with contextlib.suppress(OSError):  # A closed terminal or pipe must not cost us the report.
        print(text, end="", file=sys.stderr, flush=True)
