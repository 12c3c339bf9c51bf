"""The journal: a run's record, one JSON object a line, appended as things happen.

    {"journal": 1, "run": {...}, "spec": {...}}    opens the run, and again each `--resume`
    {"plan": [[id, suite], ...], "run": {...}, "files": {suite: {path: digest}}}
    {"result": {...}, "final": true}               not final: a retry or confirmation is still due
    {"end": "finished", "duration": 1.5}           or "interrupted"

A later line about the same thing replaces an earlier one. Version 0.1.0 wrote no `spec` and no `files`.
"""

import fcntl
import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from disttest.core.errors import CannotRun, InputError
from disttest.core.ids import is_session_end
from disttest.core.result import Result, Run, RunInfo

JOURNAL_NAME = "journal.jsonl"
FORMAT_VERSION = 1
INTERRUPTED = "the run was interrupted"

_Stored = TypeVar("_Stored")

Digests = dict[str, dict[str, str]]
"""For each suite, a digest of each file that defines its tests, by the path from its root."""


def is_run_folder(path: Path) -> bool:
    return (path / JOURNAL_NAME).is_file()


class JournalWriter:
    """Holds a lock on the journal, so that two runs never share a folder."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / JOURNAL_NAME
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._fd = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)
        except OSError as error:
            raise CannotRun(f"cannot write to {folder}: {error.strerror}") from None
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._fd)
            raise CannotRun(f"another run is writing to {folder}; give this one its own --out") from None
        except OSError:
            pass  # Some cluster file systems have no locks.

    def begin(self, info: RunInfo, spec: Mapping[str, Any] | None = None, *, resume: bool = False) -> None:
        size = os.fstat(self._fd).st_size
        if size and not resume:
            os.ftruncate(self._fd, 0)
        elif size and os.pread(self._fd, 1, size - 1) != b"\n":
            self._write(b"\n")  # Close the line that a kill tore.
        self._append({"journal": FORMAT_VERSION, "run": info, "spec": spec})

    def plan(self, info: RunInfo, tests: Iterable[tuple[str, str]], digests: Digests | None = None) -> None:
        """Record the ids, each with its suite, that must end with a result."""
        self._append({"plan": list(tests), "run": info, "files": digests or {}})

    def result(self, result: Result, *, final: bool = True) -> None:
        self._append({"result": result, "final": final})

    def end(self, duration: float, *, interrupted: bool = False) -> None:
        self._append({"end": "interrupted" if interrupted else "finished", "duration": duration})

    def close(self) -> None:
        os.close(self._fd)

    def _append(self, record: Mapping[str, Any]) -> None:
        self._write(json.dumps(record, separators=(",", ":"), default=_to_json).encode() + b"\n")

    def _write(self, data: bytes) -> None:
        try:
            while data:
                data = data[os.write(self._fd, data) :]
        except OSError as error:
            raise CannotRun(f"cannot write {self.path}: {error.strerror}") from None


@dataclass
class JournalReader:
    """A journal's state. `refresh` reads what was appended since, so it can follow a live run."""

    path: Path
    info: RunInfo | None = None
    spec: Mapping[str, Any] | None = None
    """The RunSpec, as it was last given."""
    digests: Digests = field(default_factory=dict)
    planned: dict[str, str] = field(default_factory=dict)
    """Each planned id with its suite."""
    results: dict[str, Result] = field(default_factory=dict)
    provisional: set[str] = field(default_factory=set)
    """Ids whose result still awaited a retry or a confirmation."""
    ended: str | None = None
    """`finished` or `interrupted`; None while it runs, and after a kill."""
    duration: float = 0.0
    _offset: int = 0

    def refresh(self) -> list[Result]:
        """Read new lines, and return the final results among them."""
        arrived = []
        try:
            with self.path.open("rb") as file:
                file.seek(self._offset)
                for line in file:
                    try:
                        record = json.loads(line)
                    except (ValueError, RecursionError):
                        if not line.endswith(b"\n"):
                            break  # Torn, or still being written.
                        record = {}  # Torn earlier, and closed by a resume.
                    self._offset += len(line)
                    if result := self._apply(record):
                        arrived.append(result)
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from None
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{self.path}: damaged record before byte {self._offset}: {error!r}") from None
        return arrived

    def _apply(self, record: dict[str, Any]) -> Result | None:
        if "journal" in record:
            if record["journal"] > FORMAT_VERSION:
                raise InputError(
                    f"{self.path} has journal format {record['journal']}, and this disttest reads up to "
                    f"{FORMAT_VERSION}; upgrade disttest"
                )
            self.ended, self.spec = None, record.get("spec")
            self.info = self.info or from_json(record["run"], RunInfo)
        elif "plan" in record:
            self.info = from_json(record["run"], RunInfo)
            self.planned = dict(record["plan"])
            self.digests = from_json(record.get("files", {}), Digests)
        elif "end" in record:
            self.ended = record["end"]
            self.duration += record["duration"]
        elif "result" in record:
            result = from_json(record["result"], Result)
            self.results[result.id] = result
            if is_session_end(result.id):
                self.planned[result.id] = result.suite
            if record["final"]:
                self.provisional.discard(result.id)
                return result
            self.provisional.add(result.id)
        return None

    def is_settled(self, test_id: str) -> bool:
        """Whether the test has its final result, so that `--resume` need not run it."""
        result = self.results.get(test_id)
        return result is not None and result.outcome != "not_run" and test_id not in self.provisional

    def run(self) -> Run:
        """The run so far: a planned test without a result is `not_run`."""
        if self.info is None:
            raise InputError(f"{self.path} is not a disttest journal: it has no opening line")
        why = INTERRUPTED if self.ended == "interrupted" else "the run ended before this test did"
        results = tuple(
            self.results.get(test_id) or Result(test_id, "not_run", suite, reason=why)
            for test_id, suite in self.planned.items()
        )
        return Run(self.info, results, self.duration, finished=self.ended == "finished")


def read_journal(path: Path) -> JournalReader:
    """Read a run's folder, or the journal file itself."""
    reader = JournalReader(path / JOURNAL_NAME if path.is_dir() else path)
    reader.refresh()
    return reader


def logs_named(journal: Path) -> set[str]:
    """The ranks' logs in every line, also in a result that a later one replaced. Damaged lines name none."""
    logs: set[str] = set()
    with journal.open("rb") as lines:
        for line in lines:
            with suppress(ValueError, KeyError, TypeError, RecursionError):
                attempts = from_json(json.loads(line)["result"], Result).attempts
                logs.update(rank.log for attempt in attempts for rank in attempt.ranks if rank.log)
    return logs


def from_json(data: Any, kind: type[_Stored]) -> _Stored:
    """A stored value as its dataclass. Raises ValueError, but ignores keys that later releases add.

    Parsing is left to `json`, since msgspec refuses the lone surrogates that a test's output may have.
    `vars` of the result lacks the fields that kept their defaults; use `asdict`.
    """
    import msgspec  # It takes 20 ms, which a command that reads only other runners' reports should not pay.

    return msgspec.convert(data, kind, strict=False)


def _to_json(value: object) -> Any:
    import msgspec

    return msgspec.to_builtins(value)
