"""`disttest history prune`: remove old runs, and their folders."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path

from disttest.core.errors import InputError
from disttest.core.text import counted
from disttest.report.runs import history_file, remove_run, runs_named
from disttest.track.history.store import StoredRun, open_store, parse_day, stored_runs, with_labels


def prune(
    root: Path,
    db: Path | None,
    *,
    before: str | None,
    keep: int | None,
    numbers: Sequence[int],
    labels: Sequence[str],
    dry_run: bool,
) -> tuple[list[StoredRun], str]:
    """Returns the runs that go, and a line that counts them. `root` is the project's."""
    if (before is None and keep is None) == (not numbers):
        raise InputError("say what to remove: give --before or --keep, or else --run")
    day = date.max if before is None else parse_day(before, "--before")
    everything = stored_runs(path := db or history_file(root))
    runs = with_labels(everything, *labels)
    if unknown := set(numbers) - {run.number for run in runs}:
        raise InputError(f"--run {min(unknown)}: there is no such run; `disttest history runs` lists them")
    old = [run for run in runs if run.number in numbers] if numbers else _old(runs, day, keep or 0)
    if old and not dry_run:
        with open_store(path) as store:
            with store.writing():
                store.remove([run.number for run in old])
                ids = {run.about.run_id for run in old} - {run.about.run_id for run in store.runs()}
            # Another history may hold this project's runs too, but only its own answers for their folders.
            for folder in runs_named(root, ids) if path.resolve() == history_file(root).resolve() else ():
                # A link leads to a folder of the user's choice, which stays.
                folder.unlink() if folder.is_symlink() else remove_run(folder)
            store.shrink()
    return (
        old,
        f"{'Would remove' if dry_run else 'Removed'} {len(old):,} of {counted(len(everything), 'run')}",
    )


def _old(runs: Sequence[StoredRun], before: date, keep: int) -> list[StoredRun]:
    """The runs that both limits let go. `keep` counts days, so shards stay together."""
    days: dict[str, dict[date, None]] = {}
    for run in reversed(runs):
        days.setdefault(run.about.full_label, {})[run.about.started.date()] = None
    kept = {label: list(found)[:keep] for label, found in days.items()}
    return [
        run
        for run in runs
        if (day := run.about.started.date()) < before and day not in kept[run.about.full_label]
    ]
