"""Where a search keeps its progress, so that the same command goes on after an interruption."""

import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict

from disttest import __version__
from disttest.core.errors import CannotRun, InputError
from disttest.core.files import read_text, shown, write_atomically
from disttest.report.journal import from_json
from disttest.report.runs import make_folders, own_folder
from disttest.runner.bisect.search import Progress
from disttest.runner.environment import distributions, steering_variables
from disttest.runner.inputs import Inputs
from disttest.runner.resume import digests_of


class Record:
    """`folder` also holds the logs of the present step. It is gone once the search has ended."""

    def __init__(self, inputs: Inputs, question: object, *, installs: bool = False) -> None:
        """Other flags, ends, tests, variables or packages make another search, unless it `installs` these."""
        environment = steering_variables(), installs or [named for _, *named in distributions()]
        tests = inputs.spec.to_json(), digests_of(inputs)
        key = json.dumps([__version__, os.getcwd(), tests, environment, question])
        self._root = inputs.project.root
        self.folder = own_folder(self._root) / "bisect" / hashlib.sha256(key.encode()).hexdigest()[:12]
        self._file = self.folder / "progress.json"

    @contextmanager
    def open(self) -> Iterator[Progress]:
        make_folders(self._root)
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = os.open(self.folder, os.O_RDONLY)
        try:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise CannotRun("the same search is running already") from None
            except OSError:
                pass  # Some cluster file systems have no locks.
            yield self._read()
        finally:
            os.close(lock)

    def _read(self) -> Progress:
        try:
            return (
                from_json(json.loads(read_text(self._file)), Progress) if self._file.exists() else Progress()
            )
        except ValueError as error:
            raise InputError(f"{shown(self._file)} is damaged ({error}); delete it to start anew") from None

    def save(self, progress: Progress) -> None:
        write_atomically(self._file, json.dumps(asdict(progress)))

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        with suppress(OSError):
            self.folder.parent.rmdir()
