"""A skiplist as it lies on disk: its exact text, where it may be edited, and the age of its lines."""

import codecs
import re
import subprocess
from dataclasses import dataclass
from datetime import date, datetime, timezone
from difflib import unified_diff
from pathlib import Path

from disttest.support.textfile import encoding_of, shown

_PACKAGE = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class SavedText:
    """Unlike `read_text`, this keeps what an edit must put back."""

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


def is_installed(path: Path) -> bool:
    real = path.resolve()
    return real.is_relative_to(_PACKAGE) or not {"site-packages", "dist-packages"}.isdisjoint(real.parts)


def diff(path: Path, old: str, new: str) -> str:
    lines = unified_diff(old.splitlines(), new.splitlines(), shown(path), shown(path), lineterm="")
    return "".join(line + "\n" for line in lines)


def line_dates(path: Path) -> dict[int, date]:
    """When each line was committed. Empty outside git, and where a shallow clone hides the history."""

    def git(*arguments: str) -> str:
        command = ["git", "-C", str(path.resolve().parent), *arguments]
        return subprocess.run(command, capture_output=True, timeout=30).stdout.decode(errors="replace")

    try:
        if git("rev-parse", "--is-shallow-repository").strip() != "false":
            return {}
        blame = git("blame", "--line-porcelain", "-w", "--", path.resolve().name)
    except (OSError, subprocess.TimeoutExpired):
        return {}
    times = re.findall(r"^author-time (\d+)$", blame, re.MULTILINE)
    return {
        line: datetime.fromtimestamp(int(time), timezone.utc).date() for line, time in enumerate(times, 1)
    }
