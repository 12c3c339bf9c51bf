"""A process's output, in bounded memory."""

from collections.abc import Callable

KEPT_BYTES = 256 * 1024
"""Of each end of one process's output in one test."""
_LONGEST_LINE = 64 * 1024


class Output:
    def __init__(self) -> None:
        self.echo: Callable[[str], None] | None = None
        """Gets the whole lines as they come."""
        self._head = bytearray()
        self._tail = bytearray()
        self._dropped = 0
        self._unfinished = b""

    def add(self, data: bytes) -> None:
        if self.echo:
            lines, newline, self._unfinished = (self._unfinished + data).rpartition(b"\n")
            if newline:
                self.echo(lines.decode(errors="replace"))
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
        if self.echo and self._unfinished:
            self.echo(self._unfinished.decode(errors="replace"))
        self._unfinished = b""
