"""Changing the history: `history add`, `history prune`, and the end of a local run."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path

import click

from disttest.core.dates import parse_time
from disttest.core.errors import ExitCode, InputError
from disttest.core.files import split_label
from disttest.core.gc_pause import gc_paused
from disttest.core.git import plain_branch
from disttest.core.project import Project
from disttest.core.result import Origin, Run
from disttest.core.suite import Suite
from disttest.core.text import counted, one_line
from disttest.report.output import show, warn
from disttest.report.runs import history_file, make_folders, remove_run, runs_named
from disttest.track.history.days import parse_day
from disttest.track.history.intake import Given, local_run, runs_in
from disttest.track.history.records import NewRun, StoredRun, only_label
from disttest.track.history.store import Change, Store, open_store
from disttest.track.trunk import Trunk

RUN_WAIT_SECONDS = 10.0


def record_run(project: Project, run: Run, suites: Sequence[Suite] = ()) -> None:
    """A run never fails because of the history."""
    if not run.results or run.info.machine is None:
        return
    try:
        make_folders(project.root)
        with open_store(history_file(project.root), create=True, wait=RUN_WAIT_SECONDS) as store:
            _add(store, local_run(run), project, suites)
    except Exception as error:  # Damage that SQLite does not notice can raise anything.
        warn([f"this run is not in the history: {error}"])


def _add(
    store: Store, run: NewRun, project: Project, suites: Sequence[Suite] = ()
) -> tuple[Change, StoredRun]:
    """It notes the later commits now, since whoever reads the history may lack the repository."""
    with store.writing():
        others = store.last_origins(run.about.label) if project.repository(suites) else ()
        later = Trunk(project, others, run.about.origin, suites).commits_that_overtook() if others else None
        return store.add(replace(run, about=replace(run.about, later_commits=later)))


def add_runs(
    project: Project,
    db: Path | None,
    paths: Sequence[str],
    day: str | None,
    as_retries: bool,
    **origin: str | None,
) -> ExitCode:
    """Each run is a transaction of its own, and the store is not locked while a report is read."""
    when = None if day is None else (":" in day and parse_time(day)) or parse_day(day, "--date")
    stated = {name: text.strip() for name, text in origin.items() if text and text.strip()}
    for name, text in stated.items():
        if not text.isprintable():
            raise InputError(f"--{name.replace('_', '-')}: {text!r} has a character that cannot be printed")
    if "commit" in stated:
        stated["commit"] = project.commit(stated["commit"])
    if "branch" in stated:
        stated["branch"] = plain_branch(stated["branch"])
    given = Given(when, Origin(**stated), as_retries)  # type: ignore[arg-type]
    named = [(label.strip(), Path(path)) for label, path in map(split_label, paths)]
    for label, path in named:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        if not label.isprintable():
            raise InputError(f"the label {label!r} has a character that cannot be printed")
    if db is None:
        make_folders(project.root)
    found = False
    for label, path in named:
        warnings: list[str] = []
        with gc_paused():
            for run in runs_in(path, label, given, warnings):
                with open_store(db or history_file(project.root), create=True) as store:
                    change, stored = _add(store, run, project)
                about, found = stored.about, True
                commit = f" at {about.origin.commit[:10]}" if about.origin.commit else ""
                line = (
                    f"{about.full_label} of {about.started.date()}{commit}, {counted(stored.tests, 'test')}"
                )
                click.echo(one_line(f"{'already there' if change == 'known' else change}: {line}"))
        warn(warnings)
    return ExitCode.OK if found else ExitCode.NOTHING_SELECTED


def prune(
    project: Project,
    db: Path | None,
    *,
    before: str | None,
    keep: int | None,
    numbers: Sequence[int],
    labels: Sequence[str],
    dry_run: bool,
) -> ExitCode:
    from disttest.report import outline
    from disttest.track.history.outline import runs_outline

    if (before is None and keep is None) == (not numbers):
        raise InputError("say what to remove: give --before or --keep, or else --run")
    path = db or history_file(project.root)
    day = None if before is None else parse_day(before, "--before")
    with open_store(path) as store:
        with store.reading():
            everything = store.runs()
        runs = only_label(everything, labels)
        old = _numbered(runs, numbers) if numbers else _old(runs, day, keep)
        gone = {run.number for run in old}
        ids = {run.about.run_id for run in old} - {
            run.about.run_id for run in everything if run.number not in gone
        }
        # Another history may hold this project's runs too, but only its own answers for their folders.
        own = path.resolve() == history_file(project.root).resolve()
        folders = runs_named(project.root, ids) if own else []
        if old and not dry_run:
            with store.writing():
                store.remove(gone)
            for folder in folders:
                # A link leads to a folder of the user's choice, which stays.
                folder.unlink() if folder.is_symlink() else remove_run(folder)
            store.shrink()
    title = f"{'Would remove' if dry_run else 'Removed'} {len(old):,} of {counted(len(everything), 'run')}"
    show(outline.terminal(runs_outline(old, title)))
    return ExitCode.OK


def _numbered(runs: Sequence[StoredRun], numbers: Sequence[int]) -> list[StoredRun]:
    if unknown := set(numbers) - {run.number for run in runs}:
        raise InputError(f"--run {min(unknown)}: there is no such run; `disttest history runs` lists them")
    return [run for run in runs if run.number in numbers]


def _old(runs: Sequence[StoredRun], before: date | None, keep: int | None) -> list[StoredRun]:
    """With both limits, a run goes only where both say so. `keep` counts days, so shards stay together."""
    days: dict[str, dict[date, None]] = {}
    for run in reversed(runs):
        days.setdefault(run.about.full_label, {})[run.about.started.date()] = None
    kept = {label: list(found)[: keep or 0] for label, found in days.items()}
    return [
        run
        for run in runs
        if run.about.started.date() < (before or date.max)
        and run.about.started.date() not in kept[run.about.full_label]
    ]
