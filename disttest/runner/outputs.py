"""The files that a run writes: checked before it, and written after it."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

from disttest.core.errors import CannotRun, InputError
from disttest.core.files import is_stream
from disttest.core.result import Run
from disttest.report.journal import JOURNAL_NAME
from disttest.report.junit.writer import write_junit
from disttest.report.output_files import check_output_files, may_replace, refuse_overwriting
from disttest.report.runs import JUNIT_NAME, is_foreign_journal, is_foreign_junit
from disttest.runner.spec import RunSpec


def check_outputs(spec: RunSpec, folder: Path, inputs: Iterable[Path]) -> None:
    """Now, and not after hours of tests."""
    journal, junit = folder / JOURNAL_NAME, folder / JUNIT_NAME
    # Whoever names the folder's own report with --junit has asked for it to be replaced.
    named = spec.junit is not None and spec.junit.resolve() == junit.resolve()
    refuse_overwriting([spec.junit, spec.html, journal, None if named else junit], inputs)
    check_output_files({"junit": spec.junit, "html": spec.html})
    for path, foreign in (
        (journal, is_foreign_journal(journal)),
        (junit, not named and is_foreign_junit(junit)),
    ):
        if foreign:
            raise InputError(f"{path} was not written by disttest; move it, or give the run another --out")
    for path in filter(None, (spec.junit, spec.html)):
        try:
            if path.is_dir() or path.is_char_device():
                with path.open("wb", buffering=0) as device:
                    device.write(b"")
            elif not is_stream(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryFile(dir=path.parent, buffering=0) as file:
                    file.write(bytes(4096))
        except OSError as error:
            raise CannotRun(f"cannot write {path}: {error.strerror}") from None


def remove_stale_reports(spec: RunSpec) -> None:
    """If this run is killed, an earlier one's green report must not pass for its own."""
    for output_format, path in (("junit", spec.junit), ("html", spec.html)):
        if path and path.is_file() and not path.is_symlink() and may_replace(path, output_format):
            path.unlink()


def write_reports(run: Run, spec: RunSpec, folder: Path) -> None:
    write_junit(run, *filter(None, (spec.junit, folder / JUNIT_NAME)))
    if spec.html:
        from disttest.report.run_page import write_run_html

        write_run_html(run, spec.html)
