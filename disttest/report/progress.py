"""A run's progress on stderr: a live bar on a terminal, and a plain line a test elsewhere."""

import contextlib
import os
import sys
from collections import Counter
from typing import Any

from disttest.core.ids import is_session_end
from disttest.core.result import Result
from disttest.core.text import one_line, printable


class ProgressDisplay:
    def __init__(self, total: int, *, live: bool = True) -> None:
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
        if not self._bar or result.fails_run or result.outcome == "flaky":
            place = f"[{done:>{len(str(self._total))}}/{self._total}]"
            self.say(f"{place} {result.outcome:<7} {result.duration:6.2f}s {one_line(result.id)}")

    def say(self, text: str) -> None:
        if self._bar:
            self._bar.console.print(
                printable(text), markup=False, highlight=False, emoji=False, soft_wrap=True
            )
        else:
            with contextlib.suppress(OSError):  # A closed terminal or pipe must not cost us the report.
                print(printable(text), file=sys.stderr, flush=True)

    def _tally(self) -> str:
        return ", ".join(f"{count} {outcome}" for outcome, count in self._counts.most_common())
