"""Edit a user's file in place: keep its encoding, keep other commands out, and show the difference."""

import codecs
import fcntl
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from difflib import unified_diff
from pathlib import Path

from disttest.core.errors import CannotRun, DisttestError
from disttest.core.files import encoding_of, is_stream, shown, write_atomically

Edit = tuple[int, int, str]
"""Replace the text from here to there with this."""


def applied(text: str, edits: Iterable[Edit], *, keep_lines: bool = False) -> str:
    """With `keep_lines`, the line breaks in what is replaced stay."""
    pieces, at = [], 0
    for start, end, new in sorted(set(edits)):
        breaks = re.findall(r"\r\n?|\n", text[max(at, start) : end]) if keep_lines else ()
        pieces += [text[at:start], new, *breaks]
        at = max(at, end)
    return "".join(pieces) + text[at:]


@dataclass(frozen=True)
class SavedText:
    """A file's text with all that an edit must put back: line endings, byte order mark and encoding."""

    text: str = ""
    """With its own line endings."""
    mark: str = ""
    """The byte order mark, if there is one."""
    encoding: str = "utf-8"

    @classmethod
    def read(cls, path: Path) -> "SavedText":
        """For a file that has been loaded, and so is known to decode."""
        data = path.read_bytes()
        encoding = encoding_of(data).removesuffix("-sig")
        if encoding in ("utf-16", "utf-32"):
            encoding += "-le" if data.startswith(codecs.BOM_UTF16_LE) else "-be"
        whole = data.decode(encoding, errors="replace")
        text = whole.lstrip("\ufeff")
        return cls(text, whole[: len(whole) - len(text)], encoding)

    def replace_in(self, path: Path, text: str) -> None:
        """Verdicts are about the saved text, so a file that holds anything else by now is refused."""
        with locked(path):
            if path.read_bytes() != (self.mark + self.text).encode(self.encoding):
                raise DisttestError(f"{shown(path)} changed while the tests ran, so it was left as it is")
            write_atomically(path, self.mark + text, self.encoding)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other disttest commands from editing the file between our reading and our writing it."""
    real = Path(os.path.realpath(path))
    if is_stream(path):
        yield  # A pipe or a device has no earlier content to lose.
        return
    while True:
        is_new = not real.exists()
        try:
            real.parent.mkdir(parents=True, exist_ok=True)
            # NFS locks only a file that is open for writing.
            access = os.O_RDWR if is_new or os.access(real, os.W_OK) else os.O_RDONLY
            descriptor = os.open(real, access | os.O_CREAT, 0o666)
        except OSError as error:
            raise CannotRun(f"cannot write {path}: {error.strerror}") from None
        try:
            with suppress(OSError):  # Lustre can be mounted without locks.
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            # Whoever held the lock has probably replaced the file, and the lock is then on the old one.
            if _is_at(descriptor, real):
                try:
                    yield
                finally:
                    if is_new and _is_at(descriptor, real) and not real.stat().st_size:
                        real.unlink()
                return
        finally:
            os.close(descriptor)


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


def diff(name: str, old: str, new: str, prefixes: tuple[str, str] = ("", "")) -> str:
    """A unified diff that `patch` and `git apply` take."""
    old_lines, new_lines = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (old, new))
    lines = unified_diff(old_lines, new_lines, prefixes[0] + name, prefixes[1] + name)
    return "".join(
        line if line.endswith("\n") else line + "\n\\ No newline at end of file\n" for line in lines
    )
