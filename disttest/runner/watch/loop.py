"""The rounds of `run --watch`: run the selection, wait for a save, and run it again."""

import importlib
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import click

from disttest.core.accelerators import accelerators
from disttest.core.errors import CannotRun, DisttestError, ExitCode, InputError, NothingSelected
from disttest.core.files import shown
from disttest.core.project import FOLDERS
from disttest.core.result import Run
from disttest.core.text import one_line, printable
from disttest.report.output import warn
from disttest.report.runs import JUNIT_NAME, is_foreign_junit, remember_run, remove_run, run_folder
from disttest.runner import resume
from disttest.runner import start as run
from disttest.runner.executors.local import LocalRound, LocalRun
from disttest.runner.hardware.virtual.switch import virtual_gpus
from disttest.runner.inputs import Inputs, project_of, read_inputs
from disttest.runner.outputs import check_outputs, remove_stale_reports
from disttest.runner.protocol import file_notes
from disttest.runner.protocol.file_notes import FileNote
from disttest.runner.protocol.launch import PACKAGE
from disttest.runner.runner import Runner
from disttest.runner.spec import Invocation, RunSpec
from disttest.runner.suites.discovery import suite_paths
from disttest.runner.suites.pytest_ini import CONFIGURATION_FILES
from disttest.runner.watch.rounds import Rounds
from disttest.runner.watch.sources import Change, Sources
from disttest.track.baseline import Baseline
from disttest.track.history.record import record_run

_SHORTEST_PAUSE = 0.04
_PAUSE_A_LOOK = 30
"""Looking for changes takes at most this part of a core, however many files there are."""
_LOOK_AT_LIBRARIES = 1.0
_EDITOR_AT_REST = 0.02
_INSTALLER_AT_REST = 1.0
_PLACE_IN_A_FILE = re.compile(r".+\.(ya?ml|toml|ini|cfg):", re.IGNORECASE)


def watch_tests(spec: RunSpec, call: Invocation) -> ExitCode:
    """Until Ctrl-C. The exit code is that of the latest round, and so agrees with its report."""
    for flag, is_given, why in (
        ("--resume", call.resume, "every round runs the whole selection"),
        ("--shard", spec.shard, "an edit would move tests between the shards"),
        ("--lift", spec.lift, "it runs a copy of the source; take the skip out of the file instead"),
        ("Slurm", call.slurm or spec.executor == "slurm", "the libraries stay imported on this machine"),
    ):
        if is_given:
            raise InputError(f"--watch does not go with {flag}: {why}")
    call = call._replace(out=call.out and call.out.absolute())
    if call.last_failed:
        spec = resume.last_failed(spec, call.out)
    with virtual_gpus(spec.virtual_gpus):
        return Watch(spec, call).until_stopped()


class Watch:
    """Owns the sources, the ids that last failed, and one run's folder: each round's replaces the last."""

    def __init__(self, spec: RunSpec, call: Invocation) -> None:
        self._spec = spec
        self._call = call
        self._root = project_of(spec).root
        self._sources = Sources()
        self._failed: set[str] = set()
        self._latest: tuple[Inputs, Run] | None = None
        self._written = RunSpec()
        """Names the reports that the latest round wrote outside its folder."""
        self._entry: Path | None = None
        """The latest round's folder among the project's runs, or the link to `--out`."""
        self._superseding: list[Change] = []
        self._is_first = True
        self._exit_code = ExitCode.INTERRUPTED
        self._pause = _SHORTEST_PAUSE
        self._reader: file_notes.FileHook | None = None
        sys.addaudithook(self._hear)

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._reader:
            self._reader.hear(event, arguments)

    def until_stopped(self) -> ExitCode:
        with suppress(KeyboardInterrupt):
            while True:
                with Rounds() as session:
                    outdated = self._rounds(session)
                if any(path.startswith(f"{PACKAGE}/") for path in outdated):
                    raise CannotRun("disttest itself has changed; start it again")
                _say(f"\nImporting the libraries again, for the change to {_names(outdated)}.")
                importlib.invalidate_caches()
                accelerators.cache_clear()
        if self._latest:  # One of many, which would make each test that was mended look flaky.
            inputs, latest = self._latest
            record_run(inputs.project, latest, inputs.suites)
        return self._exit_code

    def _rounds(self, session: Rounds) -> list[str]:
        """Until the libraries have changed. Returns where."""
        changes: list[Change] = []
        while not (outdated := self._sources.begin_round()):
            if changes:
                _say(f"\nChanged: {_names([each.path for each in changes])}")
            self._exit_code = ExitCode.INTERRUPTED
            try:
                self._exit_code = self._round(session)
            except FileNotFoundError as error:  # As in the middle of a `git checkout`.
                click.echo(f"error: {one_line(f'{error.filename}: {error.strerror}')}", err=True)
                self._exit_code = ExitCode.CANNOT_RUN
            except DisttestError as error:
                if session.is_ending or (self._is_first and not _may_be_mended(error)):
                    raise
                click.echo(f"error: {printable(str(error))}", err=True)
                self._exit_code = error.exit_code
            self._is_first = False
            self._end_round(session)
            if self._exit_code == ExitCode.INTERRUPTED:
                changes = self._at_rest(session, self._superseding) or self._superseding
            else:
                changes = self._wait(session)
        return outdated

    def _round(self, session: Rounds) -> ExitCode:
        call = self._call
        # If this round comes to no report, the last one's must not pass for it.
        remove_stale_reports(self._written)
        if call.out and self._latest and not is_foreign_junit(call.out / JUNIT_NAME):
            (call.out / JUNIT_NAME).unlink(missing_ok=True)
        inputs, baseline = self._read_inputs()
        spec, info = inputs.spec, run.new_info(inputs)
        folder = call.out or run_folder(self._root, info.id)
        read = [*inputs.paths(), *(baseline.files if baseline is not None else ()), call.ids_from]
        check_outputs(spec, folder, filter(None, read))
        self._written = spec.part("junit", "html")
        outputs = (spec.junit, spec.html, *(folder / name for name in LocalRun.NAMES if call.out))
        self._sources.outputs = {os.path.abspath(path) for path in outputs if path}

        def begin(inputs: Inputs, local: LocalRun, run_id: str) -> "nullcontext[Runner]":
            runner = session.begin_round(inputs.suites, inputs.spec.jobs, local)
            if not call.pdb:  # People edit while they debug.
                session.supersede_when(lambda: self._has_edit(session), lambda: self._pause)
            return nullcontext(runner)

        local = LocalRound(folder, self._failed, stream=call.stream, pdb=call.pdb)
        try:
            ran, stopped = run.run_here(inputs, info, local, call, opened=begin)
        finally:
            self._replace_last_round(info.id, folder)
        if not ran.finished and not session.is_ending:
            return ExitCode.INTERRUPTED
        self._latest = (inputs, ran) if ran.finished else self._latest
        exit_code = run.conclude(ran, spec, folder, baseline)
        if stopped:
            click.echo(f"error: {printable(str(stopped))}", err=True)
        return stopped.exit_code if stopped else exit_code

    def _read_inputs(self) -> tuple[Inputs, Baseline | None]:
        """All that is read is watched, also where it turns out to be broken."""
        with self._noting_our_reads():
            spec = run.with_defaults(self._spec)
            if spec.executor:
                raise InputError(
                    "--watch does not go with Slurm, which the defaults ask for; add --executor local"
                )
            inputs = read_inputs(spec)
            baseline = run.read_baseline(inputs)
        self._sources.trees = {Path.cwd(), self._root, *(suite.root for suite in inputs.suites)}
        # pytest asks only whether these exist, which no hook hears.
        paths = [path for suite in inputs.suites for path in suite_paths(suite)]
        folders = {folder for path in paths for folder in path.parents}
        self._sources.add_files(
            folder / name
            for folder in folders
            for name in ("conftest.py", "__init__.py", *CONFIGURATION_FILES)
        )
        return inputs, baseline

    @contextmanager
    def _noting_our_reads(self) -> Iterator[None]:
        notes: list[FileNote] = []

        def keep(kind: str, path: str, version: Any) -> None:
            notes.append(FileNote(0, file_notes.MODULES if kind == file_notes.DATA else kind, path, version))

        self._reader = file_notes.FileHook(keep)
        for name in ("configs", *FOLDERS.values()):  # They may come to exist.
            self._reader.note(file_notes.MODULES, str(self._root / name))
        try:
            yield
        finally:
            self._reader = None
            self._sources.add(notes)

    def _replace_last_round(self, run_id: str, folder: Path) -> None:
        if not folder.exists():
            return
        if self._call.out:
            remember_run(self._root, run_id, folder)
        if last := self._entry:
            last.unlink() if last.is_symlink() else remove_run(last)
        self._entry = run_folder(self._root, run_id)

    def _end_round(self, session: Rounds) -> None:
        session.end_round()
        self._sources.add(session.take_notes())
        session.forget_notes()
        if restless := self._sources.end_round(session.kept()):
            warn(
                [
                    f"{_names(restless)} changed during several rounds in a row, and may be written by "
                    "the tests; only a change between rounds now counts"
                ]
            )

    def _has_edit(self, session: Rounds) -> bool:
        changes = self._look(libraries=False)
        # Only now, since a write is noted before it happens.
        self._sources.add(session.take_notes())
        self._superseding = list(filter(self._sources.outdates_round, changes))
        return bool(self._superseding)

    def _look(self, *, libraries: bool) -> list[Change]:
        began = time.process_time()
        changes = self._sources.changes(libraries=libraries)
        if not libraries:
            self._pause = max(_SHORTEST_PAUSE, (time.process_time() - began) * _PAUSE_A_LOOK)
        return changes

    def _wait(self, session: Rounds) -> list[Change]:
        """For a change, and then until whoever makes it has finished."""
        if not (changes := self._look(libraries=True)):
            _say("Waiting for a save. Ctrl-C ends.")
        looked_at_all = time.monotonic()
        while not (changes := changes and self._at_rest(session, changes)):
            session.wait(self._pause)
            if is_due := time.monotonic() - looked_at_all > _LOOK_AT_LIBRARIES:
                looked_at_all = time.monotonic()
            changes = self._look(libraries=is_due)
        return changes

    def _at_rest(self, session: Rounds, changes: list[Change]) -> list[Change]:
        """What is left of them then. An editor gets only a moment, since a later save starts over anyway."""
        if not any(map(self._sources.concerns_libraries, changes)):
            session.wait(_EDITOR_AT_REST)
            return self._look(libraries=False)
        while True:
            before = _state(changes)
            session.wait(_INSTALLER_AT_REST)
            if _state(changes := self._look(libraries=True)) == before:
                return changes


def _state(changes: Sequence[Change]) -> object:
    return [(each.path, file_notes.version_of(each.path)) for each in changes]


def _may_be_mended(error: DisttestError) -> bool:
    """By a save. A slip on the command line cannot."""
    is_in_a_file = isinstance(error, InputError) and _PLACE_IN_A_FILE.match(str(error))
    return bool(is_in_a_file) or isinstance(error, NothingSelected)


def _names(paths: Sequence[str]) -> str:
    names = [one_line(shown(Path(path))) for path in dict.fromkeys(paths)]
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")


def _say(text: str) -> None:
    click.secho(text, err=True, bold=not os.environ.get("NO_COLOR"))
