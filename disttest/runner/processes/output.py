"""What processes print: kept in bounded memory, and then in the run's log files."""

import hashlib
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from disttest.core.errors import CannotRun
from disttest.runner.system.folders import move_files

KEPT_BYTES = 256 * 1024
"""How much is kept of the start, and of the end, of one process's output in one test."""
_LONGEST_LINE = 64 * 1024


class Output:
    """The start and the end of what one process has printed. `echo` gets its whole lines as they come."""

    def __init__(self, echo: Callable[[str], None] | None = None) -> None:
        self._echo = echo
        self._head = bytearray()
        self._tail = bytearray()
        self._dropped = 0
        self._unfinished = b""

    def add(self, data: bytes) -> None:
        if self._echo:
            lines, newline, self._unfinished = (self._unfinished + data).rpartition(b"\n")
            if newline:
                self._echo(lines.decode(errors="replace"))
            if len(self._unfinished) > _LONGEST_LINE:
                self._finish_line()
        room = KEPT_BYTES - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        if (excess := len(self._tail) - KEPT_BYTES) > 0:
            self._dropped += excess
            del self._tail[:excess]

    def take(self) -> str:
        """All that was kept since the last call."""
        self._finish_line()
        gap = f"\n[... {self._dropped:,} bytes left out ...]\n".encode() if self._dropped else b""
        text = (self._head + gap + self._tail).decode(errors="replace")
        self._head, self._tail, self._dropped = bytearray(), bytearray(), 0
        return text

    def _finish_line(self) -> None:
        if self._echo and self._unfinished:
            self._echo(self._unfinished.decode(errors="replace"))
        self._unfinished = b""


class Logs:
    """Writes the log files. If their folder lies in the project, they wait elsewhere while tests run.

    Some projects have a fixture that fails a test during which a file appeared in their tree.
    """

    def __init__(self, folder: Path | None, scratch: str, trees: Iterable[Path]) -> None:
        self._folder = folder and folder.absolute()
        in_tree = self._folder and any(self._folder.is_relative_to(tree) for tree in trees)
        self.move = (f"{scratch}/logs", str(self._folder)) if in_tree else ()
        """From where and to where the waiting files must go."""

    def keep(self, test_id: str, attempt: int, name: str, output: str) -> str | None:
        """Write one process's output, and return the file's path from the run's folder."""
        if self._folder is None:
            return None
        digest = hashlib.blake2s(test_id.encode(errors="replace"), digest_size=5).hexdigest()
        file = Path(
            f"{_safe(test_id.partition('::')[2] or test_id)[-100:]}-{digest}", f"{attempt}-{_safe(name)}.log"
        )
        path = (Path(self.move[0]) if self.move else self._folder) / file
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(output, encoding="utf-8")
        except OSError as error:
            raise CannotRun(f"cannot write {path}: {error.strerror}") from None
        return f"{self._folder.name}/{file}"

    def put_in_place(self) -> None:
        try:
            if self.move:
                move_files(*self.move)
        except OSError as error:
            raise CannotRun(f"cannot write to {self._folder}: {error.strerror or error}") from None


def _safe(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.=-]+", "-", text)
