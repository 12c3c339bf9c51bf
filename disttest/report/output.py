"""Where commands send their text."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

import click

from disttest.core.errors import InputError
from disttest.core.text import one_line
from disttest.report.history_file import is_history


def warn(messages: Iterable[str]) -> None:
    for message in messages:
        click.echo(f"warning: {one_line(message)}", err=True)


def show(chunks: Iterable[str]) -> None:
    """For a reader: colours stay only on a terminal."""
    click.echo("".join(chunks), nl=False, color=False if os.environ.get("NO_COLOR") else None)


def emit(chunks: Iterable[str]) -> None:
    """For a program: UTF-8 whatever the locale."""
    if hasattr(sys.stdout, "reconfigure"):
        # PYTHONUNBUFFERED, which CI jobs like to set, would make each chunk a system call.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", write_through=False)
    sys.stdout.writelines(chunks)
    sys.stdout.flush()


def refuse_overwriting(outputs: Iterable[Path | None], inputs: Iterable[Path]) -> None:
    """A report is evidence, which a slip on the command line must not destroy."""
    written = list(filter(None, outputs))
    read = {path.resolve() for path in inputs} if written else set()
    targets = [output.resolve() for output in written]
    for output, target in zip(written, targets, strict=True):
        if target in read:
            raise InputError(f"{output} is also an input; write to another file")
        if is_history(target):
            raise InputError(f"{output} is a database, such as a history; write to another file")
        if targets.count(target) > 1 and (target.is_file() or not target.exists()):
            raise InputError(f"{output} is given for two outputs; name a file for each")
