"""The loop of `run --watch`: run the selection, wait for a save, and run it again."""

import importlib
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from disttest.core.accelerators import accelerators
from disttest.core.errors import CannotRun, DisttestError, ExitCode, InputError, NothingSelected
from disttest.core.files import shown
from disttest.core.project import FOLDERS
from disttest.core.result import Run
from disttest.core.text import one_line, some_of
from disttest.report.journal import JOURNAL_NAME
from disttest.report.output import warn
from disttest.report.runs import JUNIT_NAME, LOGS_NAME, is_foreign_junit, remove_run, run_folder
from disttest.runner.environment import steering_variables
from disttest.runner.executors import with_defaults
from disttest.runner.hardware.virtual.switch import virtual_gpus
from disttest.runner.inputs import Inputs, project_of
from disttest.runner.prepare import PreparedRun, RunEnd, prepare_run, remove_stale_reports
from disttest.runner.protocol import file_notes
from disttest.runner.protocol.names import PACKAGE
from disttest.runner.resume import continued
from disttest.runner.spec import Invocation, RunSpec
from disttest.runner.suites.discovery import CONFIGURATION_FILES, suite_paths
from disttest.runner.watch.rounds import Rounds, WatchedRun
from disttest.runner.watch.sources import Change, FileNote, Sources

_SHORTEST_PAUSE = 0.04
"""Seconds between looks for changes. Nobody notices a delay this short."""
_PAUSE_A_LOOK = 30
"""A pause is at least this many times as long as a look, so that many files do not keep a core busy."""
_LOOK_AT_LIBRARIES = 1.0
"""Seconds between looks at the installed packages, which have thousands of files and seldom change."""
_EDITOR_AT_REST = 0.02
_INSTALLER_AT_REST = 1.0
"""Seconds after which a change counts as complete. An editor writes one file, and an installer many."""
_PLACE_IN_A_FILE = re.compile(r".+\.(ya?ml|toml|ini|cfg):", re.IGNORECASE)


class Frontend(Protocol):
    """What the entry point does for the rounds."""

    def read_inputs(self, spec: RunSpec) -> Inputs: ...

    def conclude(self, prepared: PreparedRun, end: RunEnd) -> ExitCode:
        """Show how a round has ended."""

    def record(self, prepared: PreparedRun, run: Run) -> None:
        """Keep the last complete round. With every round kept, each mended test would look flaky."""

    def say(self, text: str, *, bold: bool = False) -> None: ...


def watch_tests(spec: RunSpec, call: Invocation, frontend: Frontend) -> ExitCode:
    """Until Ctrl-C. The exit code is that of the latest round, and so agrees with its report."""
    uses_slurm = call.slurm or spec.executor not in (None, "local")
    for flag, is_given, why in (
        ("--resume", call.resume, "every round runs the whole selection"),
        ("--shard", spec.shard, "an edit would move tests between the shards"),
        ("--lift", spec.lift, "it runs a copy of the source; take the skip out of the file instead"),
        ("Slurm", uses_slurm, "the libraries stay imported on this machine"),
    ):
        if is_given:
            raise InputError(f"--watch does not go with {flag}: {why}")
    spec, call, _ = continued(spec, call._replace(out=call.out and call.out.absolute()))
    watch = Watch(spec, call, frontend)
    with virtual_gpus(spec.virtual_gpus):
        return watch.until_stopped()


class Watch:
    """Owns the sources, the ids that last failed, and one run's folder: each round's replaces the last."""

    def __init__(self, spec: RunSpec, call: Invocation, frontend: Frontend) -> None:
        self._spec, self._call, self._frontend = spec, call, frontend
        self._root = project_of(spec).root
        self._variables = steering_variables()
        """The user's, without those that virtual GPUs will add."""
        self._sources = Sources()
        self._failed: set[str] = set()
        self._latest: tuple[PreparedRun, Run] | None = None
        self._reports: tuple[Path | None, Path | None] = None, None
        """The JUnit and the page that the latest round wrote outside its folder."""
        self._entry: Path | None = None
        """The latest round's folder among the project's runs, or the link to `--out`."""
        self._superseding: list[Change] = []
        self._is_first = True
        self._exit_code = ExitCode.INTERRUPTED
        self._pause = _SHORTEST_PAUSE
        self._reader: file_notes.FileHook | None = None
        sys.addaudithook(self._hear)

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._reader and event in file_notes.EVENTS:
            # We list folders to find tests and configuration, so a new file of data there does not count.
            self._reader.hear(event, arguments, by_importer=True)

    def until_stopped(self) -> ExitCode:
        with suppress(KeyboardInterrupt):
            while True:
                with Rounds() as rounds:
                    outdated = self._run_rounds(rounds)
                if any(path.startswith(f"{PACKAGE}/") for path in outdated):
                    raise CannotRun("disttest itself has changed; start it again")
                names = _names(outdated)
                self._frontend.say(f"\nImporting the libraries again, for the change to {names}.", bold=True)
                importlib.invalidate_caches()
                accelerators.cache_clear()
        if self._latest:
            self._frontend.record(*self._latest)
        return self._exit_code

    def _run_rounds(self, rounds: Rounds) -> list[str]:
        """Run rounds until a file of the kept libraries has changed, and return those files."""
        changes: list[Change] = []
        while not (outdated := self._sources.begin_round()):
            if changes:
                self._frontend.say(f"\nChanged: {_names([each.path for each in changes])}", bold=True)
            self._exit_code = ExitCode.INTERRUPTED
            try:
                self._exit_code = self._round(rounds)
            except FileNotFoundError as error:  # As in the middle of a `git checkout`.
                self._frontend.say(f"error: {one_line(f'{error.filename}: {error.strerror}')}")
                self._exit_code = ExitCode.CANNOT_RUN
            except DisttestError as error:
                if rounds.is_ending or (self._is_first and not _may_be_mended(error)):
                    raise
                self._frontend.say(f"error: {error}")
                self._exit_code = error.exit_code
            self._is_first = False
            self._end_round(rounds)
            if self._exit_code == ExitCode.INTERRUPTED:
                changes = self._at_rest(rounds, self._superseding) or self._superseding
            else:
                changes = self._wait(rounds)
        return outdated

    def _round(self, rounds: Rounds) -> ExitCode:
        call = self._call
        # If this round comes to no report, the last one's must not pass for it.
        remove_stale_reports(*self._reports)
        if call.out and self._latest and not is_foreign_junit(call.out / JUNIT_NAME):
            (call.out / JUNIT_NAME).unlink(missing_ok=True)
        prepared = replace(prepare_run(self._read_inputs(), call), variables=self._variables)
        self._reports = prepared.inputs.spec.junit, prepared.inputs.spec.html
        in_folder = [call.out / name for name in (JOURNAL_NAME, JUNIT_NAME, LOGS_NAME)] if call.out else []
        self._sources.outputs = {os.path.abspath(path) for path in (*self._reports, *in_folder) if path}
        if not (call.pdb or call.hold):  # People edit while they debug.
            rounds.supersede_when(lambda: self._has_edit(rounds), lambda: self._pause)
        try:
            run, stopped, _ = end = WatchedRun(prepared, rounds, self._failed).execute()
        finally:
            self._replace_last_round(prepared)
        if not run.finished and not rounds.is_ending:
            return ExitCode.INTERRUPTED
        self._latest = (prepared, run) if run.finished else self._latest
        exit_code = self._frontend.conclude(prepared, end)
        if stopped:
            self._frontend.say(f"error: {stopped}")
        return stopped.exit_code if stopped else exit_code

    def _read_inputs(self) -> Inputs:
        """All that is read is watched, also where it turns out to be broken."""
        with self._noting_our_reads():
            spec = with_defaults(self._spec)
            if spec.executor:
                raise InputError(
                    "--watch does not go with Slurm, which the defaults ask for; add --executor local"
                )
            inputs = self._frontend.read_inputs(spec)
        self._sources.trees = {Path.cwd(), self._root, *(suite.root for suite in inputs.suites)}
        # pytest asks only whether these exist, which no hook hears.
        paths = [path for suite in inputs.suites for path in suite_paths(suite)]
        folders = {folder for path in paths for folder in path.parents}
        names = ("conftest.py", "__init__.py", *CONFIGURATION_FILES)
        self._sources.add_files(folder / name for folder in folders for name in names)
        return inputs

    @contextmanager
    def _noting_our_reads(self) -> Iterator[None]:
        notes: list[FileNote] = []
        self._reader = file_notes.FileHook(lambda *note: notes.append(FileNote(0, *note)))
        for name in ("configs", *FOLDERS.values()):  # They may come to exist.
            self._reader.note(file_notes.MODULES, str(self._root / name))
        try:
            yield
        finally:
            self._reader = None
            self._sources.add(notes)

    def _replace_last_round(self, prepared: PreparedRun) -> None:
        if not prepared.folder.exists():
            return
        if last := self._entry:
            last.unlink() if last.is_symlink() else remove_run(last)
        self._entry = run_folder(self._root, prepared.info.id)

    def _end_round(self, rounds: Rounds) -> None:
        rounds.end_round()
        self._sources.add(rounds.take_notes())
        rounds.forget_notes()
        if restless := self._sources.end_round(rounds.kept()):
            seen = f"{_names(restless)} changed during several rounds in a row"
            warn([f"{seen}, and may be written by the tests; only a change between rounds now counts"])

    def _has_edit(self, rounds: Rounds) -> bool:
        changes = self._look(libraries=False)
        # Only now, since a write is noted before it happens.
        self._sources.add(rounds.take_notes())
        self._superseding = list(filter(self._sources.outdates_round, changes))
        return bool(self._superseding)

    def _look(self, *, libraries: bool) -> list[Change]:
        began = time.process_time()
        changes = self._sources.changes(libraries=libraries)
        if not libraries:
            self._pause = max(_SHORTEST_PAUSE, (time.process_time() - began) * _PAUSE_A_LOOK)
        return changes

    def _wait(self, rounds: Rounds) -> list[Change]:
        """Wait for a change, and then until whoever makes it has finished."""
        if not (changes := self._look(libraries=True)):
            self._frontend.say("Waiting for a save. Ctrl-C ends.", bold=True)
        looked_at_all = time.monotonic()
        while not (changes := changes and self._at_rest(rounds, changes)):
            rounds.wait(self._pause)
            if is_due := time.monotonic() - looked_at_all > _LOOK_AT_LIBRARIES:
                looked_at_all = time.monotonic()
            changes = self._look(libraries=is_due)
        return changes

    def _at_rest(self, rounds: Rounds, changes: list[Change]) -> list[Change]:
        """The changes once writing has stopped. An editor gets only a moment: a later save starts over."""
        if not any(map(self._sources.concerns_libraries, changes)):
            rounds.wait(_EDITOR_AT_REST)
            return self._look(libraries=False)
        while True:
            before = _state(changes)
            rounds.wait(_INSTALLER_AT_REST)
            if _state(changes := self._look(libraries=True)) == before:
                return changes


def _state(changes: Sequence[Change]) -> object:
    return [(each.path, file_notes.version_of(each.path)) for each in changes]


def _may_be_mended(error: DisttestError) -> bool:
    """Whether saving a file could mend it, which a mistake on the command line rules out."""
    is_in_a_file = isinstance(error, InputError) and _PLACE_IN_A_FILE.match(str(error))
    return bool(is_in_a_file) or isinstance(error, NothingSelected)


def _names(paths: Sequence[str]) -> str:
    return some_of([one_line(shown(Path(path))) for path in dict.fromkeys(paths)], 3)
