"""Where a project keeps its runs and its history, and which files there are ours."""

import os
import socket
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path

from disttest.core.files import head_of
from disttest.report.journal import JOURNAL_NAME, is_run_folder, logs_named

JUNIT_NAME = "junit.xml"
LOGS_NAME = "output"

_RUNS = ".disttest/runs"
_ORDER = ".disttest/order"
"""The runs' ids, a line each, in the order in which they were made. A clock can go back."""
_LIVE = ".disttest-live"
"""In a run's folder while it runs: its host and its socket, a line each."""
_OPENING = b'{"journal"'


def own_folder(project_root: Path) -> Path:
    return project_root / ".disttest"


def history_file(project_root: Path) -> Path:
    return own_folder(project_root) / "history.db"


def new_run_id() -> str:
    """Tells the time, and differs between runs that start together."""
    return f"{datetime.now(timezone.utc):%Y%m%d-%H%M%S-%f}"[:-3] + f"-{os.urandom(2).hex()}"


def make_folders(project_root: Path) -> None:
    with suppress(OSError):  # Opening a file in them reports it.
        (project_root / _RUNS).mkdir(parents=True, exist_ok=True)
        with (own_folder(project_root) / ".gitignore").open("x") as file:
            file.write("*\n")


def run_folder(project_root: Path, run_id: str) -> Path:
    """The folder for a new run, which this also records as the project's latest."""
    make_folders(project_root)
    with suppress(OSError), (project_root / _ORDER).open("a", encoding="utf-8") as order:
        order.write(f"\n{run_id}")  # The newline first, in case a full disk cut the last line short.
    return project_root / _RUNS / run_id


def remember_run(project_root: Path, run_id: str, folder: Path) -> None:
    """Make a run in a folder of the user's choice count as the project's latest."""
    with suppress(OSError):
        run_folder(project_root, run_id).symlink_to(folder.absolute())


def latest_run(project_root: Path) -> Path | None:
    """Runs that the order lacks, such as those of version 0.1.0, count as older, and go by their names."""
    made: dict[str, int] = {}
    with suppress(OSError):
        ids = (project_root / _ORDER).read_text("utf-8", "replace").split()
        made = {run_id: place for place, run_id in enumerate(ids)}
    folders = _folders(project_root)
    folders.sort(key=lambda folder: (made.get(folder.name, -1), folder.name), reverse=True)
    return next((folder for folder in folders if is_run_folder(folder)), None)


def runs_named(project_root: Path, run_ids: Collection[str | None]) -> list[Path]:
    """The folders of these runs. For a run that had an `--out`, that is a link."""
    return [folder for folder in _folders(project_root) if folder.name in run_ids]


def _folders(project_root: Path) -> list[Path]:
    with suppress(OSError):
        return sorted((project_root / _RUNS).iterdir())
    return []


@contextmanager
def announced(folder: Path, socket_path: str) -> Iterator[None]:
    """Let `disttest stacks` find the run for the length of the `with`."""
    with suppress(OSError):
        (folder / _LIVE).write_bytes(os.fsencode(f"{socket.gethostname()}\n{socket_path}"))
    try:
        yield
    finally:
        with suppress(OSError):
            (folder / _LIVE).unlink()


def address_of(folder: Path) -> tuple[str, str] | None:
    """The host and the socket of a run that is live, or was killed."""
    with suppress(OSError):
        host, _, path = os.fsdecode((folder / _LIVE).read_bytes()).partition("\n")
        return (host, path) if path else None
    return None


def announced_runs(project_root: Path) -> list[Path]:
    found = (file.parent for run in _folders(project_root) if os.path.isfile(file := run / _LIVE))
    return list(dict.fromkeys(folder.resolve() for folder in found))  # Runs may have had the same `--out`.


def is_foreign_journal(path: Path) -> bool:
    """Whether a file is there that disttest did not write. A full disk may have cut ours short."""
    return not _OPENING.startswith(head_of(path)[: len(_OPENING)])


def is_foreign_junit(path: Path) -> bool:
    """Whether a file is there that is not JUnit by disttest."""
    head = head_of(path)
    return bool(head) and b"disttest.format" not in head


def is_history(path: Path) -> bool:
    """Any SQLite file counts, so that another program's gets a message that says what it is not."""
    return head_of(path).startswith(b"SQLite format 3\0")


def is_others_report(path: Path) -> bool:
    """Whether it is JUnit that another runner wrote."""
    return b"<testsuite" in head_of(path) and is_foreign_junit(path)


def remove_run(folder: Path) -> None:
    """Remove what a run wrote, and the folder too unless it holds other files."""
    journal, junit = folder / JOURNAL_NAME, folder / JUNIT_NAME
    if is_foreign_journal(journal):
        return
    remove_logs(folder)
    if not is_foreign_junit(junit):
        junit.unlink(missing_ok=True)
    journal.unlink(missing_ok=True)
    (folder / _LIVE).unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()


def remove_logs(folder: Path) -> None:
    """Only those that the journal names: a user may keep files of their own in `output/`."""
    named = map(Path, logs_named(folder / JOURNAL_NAME)) if is_run_folder(folder) else ()
    inside = (log for log in named if log.parts[:1] == (LOGS_NAME,) and ".." not in log.parts)
    logs = {folder / log for log in inside if log.suffix == ".log"}
    for log in logs:
        with suppress(OSError):
            log.unlink()
    tests = {log.parent for log in logs}
    for emptied in (*tests, *{test.parent for test in tests}):
        with suppress(OSError):
            emptied.rmdir()
