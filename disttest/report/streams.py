"""Standard streams on which no text can act as a command to GitHub's runner.

The runner obeys a line that starts with `::` after any blanks, and `##[` anywhere in a line. A container in a
job has none of the job's variables, so the streams are guarded everywhere.
"""

import io
import os
import re
import sys
from typing import Any, TextIO

# Bytes beyond ASCII count as blank, which covers Unicode's spaces.
_BLANKS = rb"[\x00-\x09\x0b\x0c\x0e-\x20\x7f-\xff]*"
# One pattern for each line end, since a search for a single byte is many times quicker.
_COMMANDS = {end: re.compile(b"(" + end + _BLANKS + b":):") for end in (b"\n", b"\r")}
_LINE_SO_FAR = re.compile(_BLANKS + rb"(:?)")


class _GuardedFile(io.FileIO):
    """Escapes the last character of each opening, so that no byte has to be held back.

    `_before` stands for what was written so far, as far as an opening could go on from it.
    """

    _before = b"\n"

    def write(self, data: Any) -> int:
        safe = text = self._before + bytes(data)
        for end, command in _COMMANDS.items():
            safe = command.sub(rb"\1\\:", safe) if end in safe else safe
        if b"#" in safe:
            # In JSON this escape stands inside a string, and means the same.
            safe = safe.replace(b"##[", rb"##\u005b")
        safe = safe[len(self._before) :]
        line = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        blank = _LINE_SO_FAR.fullmatch(text, line) if line else None
        self._before = b"\n" + blank[1] if blank else text[-2:].lstrip(b"\r\n")
        self.write_unguarded(safe)
        return len(data)

    def write_unguarded(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(self.fileno(), rest) :]


def guard_streams() -> None:
    """For the command line only: it replaces `sys.stdout` and `sys.stderr`."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream and stream is getattr(sys, f"__{name}__"):
            setattr(sys, name, guarded(stream))


def guarded(stream: TextIO) -> TextIO:
    stream.flush()
    return io.TextIOWrapper(
        _GuardedFile(stream.fileno(), "w", closefd=False),
        encoding=stream.encoding,
        # Test names and output can hold characters that the terminal's encoding lacks.
        errors="backslashreplace",
        line_buffering=bool(stream.line_buffering),
        write_through=getattr(stream, "write_through", False),
    )


def send_command(line: str) -> None:
    """One of disttest's own commands. The runner reads both streams, and stdout may hold JSON."""
    file = getattr(sys.stderr, "buffer", None)
    if isinstance(file, _GuardedFile):
        sys.stdout.flush()
        sys.stderr.flush()
        file.write_unguarded(f"{line}\n".encode(errors="backslashreplace"))
    else:
        print(line, file=sys.stderr)
