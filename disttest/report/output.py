"""Where commands send their text."""

import os
import sys
from collections.abc import Iterable

import click

from disttest.core.text import one_line


def warn(messages: Iterable[str]) -> None:
    for message in messages:
        click.echo(f"warning: {one_line(message)}", err=True)


def show(chunks: Iterable[str]) -> None:
    """Text for a person. Its colours stay only on a terminal."""
    click.echo("".join(chunks), nl=False, color=False if os.environ.get("NO_COLOR") else None)


def emit(chunks: Iterable[str]) -> None:
    """Data for a program, in UTF-8 whatever the locale."""
    if hasattr(sys.stdout, "reconfigure"):
        # PYTHONUNBUFFERED, which CI jobs like to set, would make each chunk a system call.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", write_through=False)
    sys.stdout.writelines(chunks)
    sys.stdout.flush()


def tell(text: str) -> None:
    """A note on stderr about what a command did."""
    click.echo(one_line(text), err=True)
