"""The history file: one SQLite database. `encoding` has the format of the results in it."""

import errno
import fcntl
import hashlib
import json
import struct
import zlib
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, astuple, fields, replace
from datetime import datetime
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from disttest.core.environment import Environment
from disttest.core.errors import CannotRun, InputError
from disttest.core.files import shown
from disttest.core.result import Rerun
from disttest.report.journal import from_json
from disttest.report.runs import is_history
from disttest.track.checkout import Returns
from disttest.track.history.encoding import Blobs, Encoded, encode
from disttest.track.history.runs import About, StoredRun
from disttest.track.table import Scope, Table

if TYPE_CHECKING:
    import sqlite3

FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"dtst", "big")
WAIT_SECONDS = 120.0
"""For other writers. Each takes a second or so, so a whole matrix of jobs may add at once."""

_SCHEMA = (
    # A row numbers some tests of one scope, from `first` on. A test keeps its number for good.
    """CREATE TABLE tests (
        first INTEGER PRIMARY KEY, count INTEGER NOT NULL, scope TEXT NOT NULL, guessed INTEGER NOT NULL,
        names BLOB NOT NULL)""",
    "CREATE INDEX tests_by_scope ON tests (scope)",
    # `about` is JSON, to which a later release may add keys without a new format.
    """CREATE TABLE runs (
        number INTEGER PRIMARY KEY AUTOINCREMENT, label TEXT NOT NULL, virtual_gpus INTEGER NOT NULL,
        started TEXT NOT NULL, identity TEXT NOT NULL, tests_commit TEXT, torch_commit TEXT,
        tests INTEGER NOT NULL, about TEXT NOT NULL)""",
    "CREATE INDEX runs_by_identity ON runs (identity)",
    """CREATE TABLE results (
        run INTEGER PRIMARY KEY, first_test INTEGER NOT NULL, outcomes BLOB NOT NULL, durations BLOB NOT NULL,
        errors BLOB NOT NULL, notes BLOB NOT NULL, tracebacks BLOB NOT NULL)""",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
_ENVIRONMENTS = "CREATE TABLE IF NOT EXISTS environments (digest TEXT PRIMARY KEY, packed BLOB NOT NULL)"
"""A run's `about` names its digest. A file of version 0.1.0 gets this table when it is first written to."""
_RUN = "number, label, virtual_gpus, started, tests_commit, torch_commit, tests, about"
_PLAIN = (
    *("run_id", "suites", "selection", "finished", "lifted", "local", "later_commits", "earlier_commits"),
    *("serial", "surveys"),
)
_RERUN = [field.name for field in fields(Rerun)]

Addition = Literal["added", "updated", "already there"]
_Mode = Literal["read", "write", "create"]


class Names(NamedTuple):
    """Tests of one scope, numbered from `first`."""

    first: int
    scope: Scope
    guessed: bool
    names: list[str]


@contextmanager
def open_store(path: Path, mode: _Mode = "read", wait: float = WAIT_SECONDS) -> Iterator["Store"]:
    """The block is one transaction. Whatever is wrong with the file, then or in it, becomes a message."""
    name, lock, create = shown(path), "", mode == "create"
    try:
        import sqlite3
    except ImportError:
        raise CannotRun(f"cannot use {name}: this Python was built without the module sqlite3") from None
    try:
        if not create and not path.exists():
            raise InputError(f"there is no history at {name}; `disttest run` or `history add` starts one")
        # SQLite takes a file of one byte for an empty database, and would write over it.
        if path.exists() and not (path.is_file() and (not path.stat().st_size or is_history(path))):
            raise InputError(f"{name} is not a disttest history; it was left as it is")
        if create:
            path.parent.mkdir(parents=True, exist_ok=True)
        address = f"{path.absolute().as_uri()}?mode={'rwc' if create else 'rw'}"
        if not _has_locks(path):
            # SQLite then locks by making a folder beside the file.
            address, lock = f"{address}&vfs=unix-dotfile", f", or remove {name}.lock if that process has died"
        with closing(sqlite3.connect(address, uri=True, timeout=wait, isolation_level=None)) as connection:
            yield Store(connection, name, writes=mode != "read")
            connection.commit()
    except OSError as error:
        if error.filename is None:
            raise
        raise CannotRun(f"cannot use {error.filename}: {error.strerror}") from None
    except sqlite3.OperationalError as error:
        if "locked" in str(error):
            raise CannotRun(f"{name} was in use by another process for {wait:g} s; try again{lock}") from None
        if str(error).startswith("no such"):
            raise damaged(name, error) from None
        raise CannotRun(f"cannot use {name}: {error}") from None
    except sqlite3.DatabaseError as error:
        raise damaged(name, error) from None
    except UnicodeDecodeError:  # SQLite's own message quotes the damaged bytes.
        raise damaged(name, "malformed text") from None


def stored_runs(path: Path) -> list[StoredRun]:
    with open_store(path) as store:
        return store.runs()


def _has_locks(path: Path) -> bool:
    """Whether the file can be locked: not on NFS without its lock daemon, or Lustre with `noflock`."""
    with path.open("rb" if path.exists() else "a+b") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB, 1)
        except OSError as error:
            return error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
    return True


def damaged(name: str, cause: object) -> InputError:
    return InputError(f"{name} is damaged ({cause}) and was left as it is; restore it, or move it away")


@contextmanager
def decoding(name: str) -> Iterator[None]:
    """Around code that unpacks stored bytes, which SQLite does not check."""
    try:
        yield
    except (zlib.error, struct.error, ValueError, KeyError, IndexError, TypeError, AttributeError) as error:
        raise damaged(name, error) from None


class Store:
    """Owns a connection, on which it begins a transaction and checks the format.

    A write is one transaction with a rollback journal: a kill leaves the old content, other writers wait,
    and at rest there is only the one file, which CI can cache.
    """

    def __init__(self, connection: "sqlite3.Connection", name: str, *, writes: bool) -> None:
        self._sql, self.name = connection.execute, name
        self._environment = cache(self._read_environment)
        self._sql("BEGIN IMMEDIATE" if writes else "BEGIN")
        if self._is_blank():
            if not writes:
                raise InputError(f"{name} holds no runs yet; `disttest history add` adds some")
            for statement in _SCHEMA:
                self._sql(statement)
        elif writes and (verdict := self._one("PRAGMA quick_check(1)")) != "ok":
            raise damaged(name, verdict.splitlines()[-1])
        if writes:
            self._sql(_ENVIRONMENTS)

    def _one(self, statement: str) -> Any:
        return self._sql(statement).fetchone()[0]

    def _is_blank(self) -> bool:
        application, version = self._one("PRAGMA application_id"), self._one("PRAGMA user_version")
        if not (application or version or self._one("SELECT count(*) FROM sqlite_master")):
            return True
        if application != APPLICATION_ID:
            raise InputError(f"{self.name} is another program's database; it was left as it is")
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.name} has history format {version}, and this disttest reads up to {FORMAT_VERSION}; "
                "upgrade disttest"
            )
        return False

    def add(
        self, about: About, table: Table, guessed: Collection[str], returns: Returns
    ) -> tuple[Addition, StoredRun]:
        """A run that is there already is replaced, as after `--resume`, but never by a part of itself."""
        numbers = self._number(table, guessed)
        encoded = encode(table, numbers, self._limit(), returns)
        shard = f" {about.shard.index}/{about.shard.count}" if about.shard else ""
        identity = f"run {about.run_id}{shard}" if about.run_id else encoded.digest
        earlier = self._earlier(about, identity)
        if earlier is None:
            return "added", self._put(None, about, identity, encoded)
        about = about.filled_from(earlier.about)
        stored = self.blobs(earlier.number)
        if stored and stored[:3] == encoded.blobs[:3]:
            if about == earlier.about:
                return "already there", earlier
            # The same results keep the early returns that were noted first.
            encoded = encoded._replace(blobs=encoded.blobs._replace(notes=stored.notes))
        if earlier.about.finished and not about.finished:
            return "already there", earlier
        return "updated", self._put(earlier.number, about, identity, encoded)

    def _earlier(self, about: About, identity: str) -> StoredRun | None:
        query = f"SELECT {_RUN} FROM runs WHERE identity = ? AND started = ? ORDER BY number"
        for run in map(self._run, self._sql(query, (identity, _moment(about.started))).fetchall()):
            commits = {run.about.origin.commit, about.origin.commit} - {None}
            # Equal results at two commits are two runs.
            if run.about.full_label == about.full_label and (about.run_id or len(commits) < 2):
                return run
        return None

    def _put(self, number: int | None, about: About, identity: str, encoded: Encoded) -> StoredRun:
        origin = asdict(about.origin)
        commits = (origin.pop("commit"), origin.pop("torch_commit"))
        rest = {
            **origin,
            **{name: getattr(about, name) for name in _PLAIN},
            "machine": about.machine and about.machine.to_json(),
            "shard": about.shard and asdict(about.shard),
            "reruns": [astuple(rerun) for rerun in about.reruns],
            "environment": self._put_environment(about.environment) if about.environment else None,
        }
        head = (number, about.label, about.virtual_gpus, _moment(about.started), identity, *commits)
        row = (*head, encoded.tests, json.dumps(rest))
        number = self._sql("REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row).lastrowid
        assert number is not None
        self._sql("REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?, ?)", (number, *encoded.blobs))
        return StoredRun(number, about, encoded.tests)

    def _put_environment(self, environment: Environment) -> str:
        text = json.dumps(environment, separators=(",", ":"), sort_keys=True).encode()
        digest = hashlib.sha256(text).hexdigest()[:16]
        self._sql("INSERT OR IGNORE INTO environments VALUES (?, ?)", (digest, zlib.compress(text)))
        return digest

    def _read_environment(self, digest: str) -> Environment:
        (packed,) = self._sql("SELECT packed FROM environments WHERE digest = ?", (digest,)).fetchone()
        return from_json(json.loads(zlib.decompress(packed)), dict[str, str])

    def _limit(self) -> int:
        last = self._sql("SELECT first + count FROM tests ORDER BY first DESC LIMIT 1").fetchone()
        with decoding(self.name):
            return int(last[0]) if last else 0

    def _number(self, table: Table, guessed: Collection[str]) -> dict[Scope, dict[str, int]]:
        """Reads only the scopes of the table, so that a small run is cheap in a large store."""
        numbers: dict[Scope, dict[str, int]] = {}
        limit = self._limit()
        for scope, tests in table.items():
            key = json.dumps(scope, separators=(",", ":"))
            known = numbers[scope] = {}
            with decoding(self.name):
                for first, blob in self._sql("SELECT first, names FROM tests WHERE scope = ?", (key,)):
                    names = json.loads(zlib.decompress(blob))
                    known.update(zip(names, range(first, first + len(names)), strict=True))
            if new := [name for name in tests if name not in known]:
                blob = zlib.compress(json.dumps(new, separators=(",", ":")).encode())
                row = (limit, len(new), key, scope.file in guessed, blob)
                self._sql("INSERT INTO tests VALUES (?, ?, ?, ?, ?)", row)
                known.update(zip(new, range(limit, limit + len(new)), strict=True))
                limit += len(new)
        return numbers

    def runs(self) -> list[StoredRun]:
        """Oldest first. Those that entered by themselves keep the order of that, whatever the clock did."""
        runs = [self._run(row) for row in self._sql(f"SELECT {_RUN} FROM runs ORDER BY number")]
        moments = {run.number: run.about.started for run in runs}
        for following, run in pairwise(run for run in reversed(runs) if run.about.local):
            moments[run.number] = min(moments[run.number], moments[following.number])
        return sorted(runs, key=lambda run: moments[run.number])

    def last_added(self, label: str) -> list[About]:
        query = f"SELECT {_RUN} FROM runs WHERE label = ? ORDER BY number DESC LIMIT 200"
        return [self._run(row).about for row in self._sql(query, (label,))]

    def _run(self, row: tuple[Any, ...]) -> StoredRun:
        number, label, virtual, started, commit, torch_commit, tests, text = row
        with decoding(self.name):
            rest = json.loads(text)
            digest = rest.pop("environment", None)
            origin = {**rest, "commit": commit, "torch_commit": torch_commit}
            reruns = [dict(zip(_RERUN, rerun, strict=False)) for rerun in rest["reruns"]]
            rest |= {"label": label, "virtual_gpus": virtual, "started": started}
            about = from_json({**rest, "origin": origin, "reruns": reruns}, About)
            about = replace(about, environment=self._environment(digest)) if digest else about
            return StoredRun(number, about, tests)

    def names(self) -> list[Names]:
        found = []
        with decoding(self.name):
            for first, key, guessed, blob in self._sql("SELECT first, scope, guessed, names FROM tests"):
                file, classes, variant = json.loads(key)
                scope = Scope(file, tuple(classes), tuple(map(tuple, variant)))
                found.append(Names(first, scope, bool(guessed), json.loads(zlib.decompress(blob))))
        return found

    def blobs(self, run: int) -> Blobs | None:
        """All but the tracebacks. None for a run that has been pruned since it was listed."""
        query = """SELECT first_test, outcomes, durations, errors, notes
            FROM runs LEFT JOIN results ON run = number WHERE number = ?"""
        row = self._sql(query, (run,)).fetchone()
        return Blobs(*row) if row else None

    def tracebacks(self, run: int) -> dict[int, str]:
        """By the test's number. Nothing for a run that has been pruned since it was read."""
        row = self._sql("SELECT tracebacks FROM results WHERE run = ?", (run,)).fetchone()
        with decoding(self.name):
            texts = json.loads(zlib.decompress(row[0])) if row else {}
            return {int(number): text for number, text in texts.items()}

    def remove(self, runs: Collection[int]) -> None:
        """Also forgets the names and environments that no run has any more, and ends the transaction."""
        for run in runs:
            self._sql("DELETE FROM runs WHERE number = ?", (run,))
            self._sql("DELETE FROM results WHERE run = ?", (run,))
        seen = 0
        with decoding(self.name):
            for first, outcomes in self._sql("SELECT first_test, outcomes FROM results"):
                seen |= int.from_bytes(zlib.decompress(outcomes), "little") << 8 * first
        used = seen.to_bytes(self._limit(), "little")
        for first, count in self._sql("SELECT first, count FROM tests").fetchall():
            if not any(used[first : first + count]):
                self._sql("DELETE FROM tests WHERE first = ?", (first,))
        self._sql("DELETE FROM environments WHERE NOT EXISTS (SELECT 1 FROM runs WHERE instr(about, digest))")
        self._sql("COMMIT")

    def shrink(self) -> None:
        """Gives the freed space back. It cannot run inside a transaction."""
        self._sql("VACUUM")


def _moment(started: datetime) -> str:
    """Of one width, so that the text sorts as the time does."""
    return started.isoformat(timespec="microseconds")
