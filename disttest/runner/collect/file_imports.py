"""One pytest session that lists tests: which files it imports, and what becomes of each."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from disttest.core.pytest_options import InPytest
from disttest.core.result import Attempt, RankReport
from disttest.core.suite import Settings
from disttest.core.text import counted, first_line
from disttest.runner.attempt.driver import Driver
from disttest.runner.attempt.state import Limits
from disttest.runner.attempt.verdict import OUTPUT_IN_REPORT
from disttest.runner.observer import Observer
from disttest.runner.processes.server import Received
from disttest.runner.protocol.events import Collected, Importing, ImportProblem, Item, NotCollected
from disttest.runner.protocol.requests import Proceed
from disttest.runner.templates import hints

_PROGRESS_EVERY = 10.0
_T = TypeVar("_T")


@dataclass
class FileImports:
    """Answers the session's questions while it imports, and keeps what it has heard."""

    wants: Callable[[Path], Settings | None]
    """Gives the settings of a file, or None if this session is not to import it."""
    observer: Observer
    files: dict[Path, None] = field(default_factory=dict)
    """The files that the session has begun to import, in order."""
    problems: dict[Path, Attempt] = field(default_factory=dict)
    """The failure or skip of each file or folder that had one."""
    clashes: dict[Path, Attempt] = field(default_factory=dict)
    current: dict[int, Path | None] = field(default_factory=dict)
    """By pid: the file that the process is importing."""
    in_pytest: dict[Path, InPytest] = field(default_factory=dict)
    """Of each file that the session has come to, and each folder with a problem."""
    has_hidden_failure: bool = False
    """A file has failed by `sys.exit`, which the session's plugins were not shown."""
    _said_at: float = field(default_factory=time.monotonic)

    def on_event(self, driver: Driver, received: Received) -> None:
        pid, event = received.pid, received.event
        if not (connection := driver.inbox.connection(pid)):
            return
        if isinstance(event, Importing | ImportProblem) and event.in_pytest:
            self.in_pytest[Path(event.path)] = event.in_pytest
        if isinstance(event, Importing):
            path = Path(event.path) if event.path else None
            settings = self.wants(path) if path else None
            self.current[pid] = path if settings else None
            if path and settings:
                self.files[path] = None
                driver.begin_file(path, Limits.of(settings).importing)
                driver.output_of(pid)  # Drop what earlier files have printed.
                if time.monotonic() - self._said_at > _PROGRESS_EVERY:
                    self._said_at = time.monotonic()
                    self.observer.say(f"collecting: {counted(len(self.files), 'file')} so far")
            if path:
                connection.send(Proceed(settings is not None))
        elif isinstance(event, ImportProblem):
            output = event.output + connection.captured() + driver.output_of(pid)
            path, problem = Path(event.path), _problem(event, output)
            self.has_hidden_failure |= event.exited and problem.outcome == "failed"
            if event.clashes:
                self.clashes[path] = problem
            elif path not in self.problems or problem.outcome == "failed":
                self.problems[path] = problem
            connection.send(Proceed())

    def problem_of(self, file: Path) -> Attempt | None:
        return next((self.problems[path] for path in (file, *file.parents) if path in self.problems), None)

    def culprit(self, driver: Driver) -> Path | None:
        """The file in which a session died or hung."""
        stuck = (process for process in driver.state.launched.values() if process.collected is None)
        return next(filter(None, (self.current.get(process.pid) for process in stuck)), None)


def _problem(problem: ImportProblem, output: str) -> Attempt:
    message = problem.verdict.message
    # PyTorch's files skip themselves with `sys.exit(0)`. In any other file that is a failure.
    if problem.verdict.outcome == "skipped" and (
        not problem.exited or hints.of_file(Path(problem.path)).runs_itself
    ):
        # Such a file prints its reason before it exits.
        said = output.strip().rpartition("\n")[2][:300] if problem.exited else ""
        return Attempt("skipped", message=f"{said} ({message})" if said else message)
    end = output[-OUTPUT_IN_REPORT:]
    details = problem.verdict.details or end.strip()
    ranks = (RankReport("import", "failed", end if problem.verdict.details else ""),)
    return Attempt("failed", 0.0, "error", f"import failed: {first_line(message)}", details, ranks=ranks)


def failure_of(driver: Driver) -> tuple[Attempt, NotCollected | None]:
    """The failure of a session that never listed its tests, and its own account of that, if it gave one."""
    found = driver.state.collected(NotCollected)
    attempt = driver.attempt(Settings())
    if not (told := min(found, key=lambda each: each.verdict.outcome != "failed", default=None)):
        return attempt, None
    output = "".join(rank.output for rank in attempt.ranks)
    return _problem(ImportProblem("", told.verdict, told.exited), output), told


def merged(driver: Driver) -> tuple[Collected, Mapping[Path, list[tuple[int, Item]]]]:
    """Each file's tests from all ranks, with their positions. A test that a rank lacks will fail there."""
    lists = driver.state.collected(Collected)
    items: dict[tuple[str, str, int], Item] = {}
    for item in (item for each in lists for item in each.items):
        items.setdefault((*item.case.function, item.case.position), item)
    return lists[0], by_file((item.case.path, (place, item)) for place, item in enumerate(items.values()))


def by_file(pairs: Iterable[tuple[str, _T]]) -> dict[Path, list[_T]]:
    groups: dict[str, list[_T]] = {}
    for path, value in pairs:
        groups.setdefault(path, []).append(value)
    return {Path(path): values for path, values in groups.items()}
