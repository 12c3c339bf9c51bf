"""What a run tells the outside while it goes."""

import sys
from pathlib import Path

from disttest.core.result import Result
from disttest.core.text import printable
from disttest.runner.system.hold import Hold


class Observer:
    """Prints only warnings and notes. `disttest run` has a subclass that shows progress."""

    logs: Path | None = None
    """The folder in which to keep each process's output."""
    streams_output = False
    post_mortem = False
    hold: Hold | None = None
    """Set where the processes of a test that times out are kept for a debugger."""
    has_reports = False
    """Whether pytest's plugins write their report files. Only a run may replace those of the last one."""
    _said: frozenset[str] = frozenset()

    def started(self, test_id: str) -> None:
        pass

    def attempted(self, result: Result) -> None:
        """`result` is how the test stands while another attempt is due."""

    def warn(self, text: str) -> None:
        print(f"warning: {printable(text)}", file=sys.stderr)

    def warn_slow(self, text: str) -> None:
        self.warn(text)

    def warn_once(self, text: str) -> None:
        if self._is_new(text):
            self.warn(text)

    def say_once(self, text: str) -> None:
        if self._is_new(text):
            self.say(text)

    def _is_new(self, text: str) -> bool:
        said, self._said = self._said, self._said | {text}
        return text not in said

    def say(self, text: str) -> None:
        """Show progress, or what the project's hooks and plugins print at the end of a session."""
        print(printable(text), file=sys.stderr)

    def output(self, test_id: str, process: str, lines: str) -> None:
        pass

    def lend_terminal(self) -> bool:
        """A debugger wants the terminal. False where there is none to give."""
        return False
