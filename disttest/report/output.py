"""Where commands send their text: to the standard streams, or to a file that an option names.

Such a file replaces only an empty one, or an earlier report in the same format, known by how it begins.
"""

import os
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

import click

from disttest.core.errors import InputError
from disttest.core.files import encoding_of, head_of, is_stream, write_atomically
from disttest.core.text import one_line, without_colours
from disttest.report.runs import is_history

GENERATED = "# Written by disttest, which may replace this file. Remove this line to keep your edits.\n"
"""The first line of a skiplist that is a report. It tells that apart from one that people keep."""

_LINE_END = r"(\*\*)?\n"
# The first lines of the text and Markdown reports of `parity` and `history`.
_HEADING = (
    r"(Parity with .+\n+\W*Candidates"
    r"|.+ against .+: (parity )?([\d.]+%|no percentage) \(.*[\d,]+ of [\d,]+"
    rf"|(Runs: \d+|The last \d+ of [\d,]+ runs){_LINE_END}"
    rf"|.+: (no tests|[\d,]+ (broken|flaky|skipped|passing|gone)\b.*){_LINE_END}+[\d,]+ runs? (on|from) \d"
    rf"|.+: [\d,]+ runs? since ?(\d+\\?-\d.*)?{_LINE_END})"
)
_FORMATS = {
    "junit": ("a JUnit report", r"(\s|<\?[^>]*>|<!--((?!-->)[\s\S])*-->)*<(\w+:)?testsuites?\b"),
    "timings": (
        "a timings file",
        r'\{\s*("timings":\s*\d|\})|(\{|\[\s*\[)\s*"[^"]*\.py::(\\.|[^"])*"\s*[:,]\s*\d',
    ),
    "html": (
        "a page of disttest's",
        r"<!doctype html>\n(<.*\n){4}<meta .*; img-src data:; script-src 'sha256-",
    ),
    "json": ("a JSON report of disttest's", r'\{\s*"version":\s*\d+,\s*"(reference|labels|runs)":'),
    "csv": (
        "a CSV report of disttest's",
        r"candidate,id,file,|label,(change,was,)?id,area,|label,.*,area,parity,|number,label,date,",
    ),
    "markdown": ("a Markdown report of disttest's", rf"(Warning: .*\n\n)*(### |\*\*){_HEADING}"),
    "terminal": ("a text report of disttest's", rf"(?!### |\*\*){_HEADING}"),
    "audit": ("a list in the audit format", r"(#.*\n|\n)*.* \| .* \| \(__main__\b"),
    "skiplist": ("a skiplist that disttest generated", re.escape(GENERATED)),
}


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


def check_output_files(outputs: Mapping[str, Path | None], inputs: Iterable[Path] = ()) -> None:
    """Raise InputError unless each output may be written. The keys are the outputs' formats."""
    refuse_overwriting(outputs.values(), inputs)
    for output_format, path in outputs.items():
        if path and not may_replace(path, output_format):
            what, _ = _FORMATS[output_format]
            raise InputError(f"{path} exists and is not {what}; write to another file, or remove it first")


def may_replace(path: Path, output_format: str) -> bool:
    head = b"" if is_stream(path) else head_of(path)
    text = head.decode(encoding_of(head), "replace").replace("\r\n", "\n")
    _, opening = _FORMATS[output_format]
    return not text.strip() or bool(re.match(opening, text))


def deliver(chunks: Iterable[str], output_format: str, path: Path | None, inputs: Iterable[Path]) -> None:
    """To the file that `-o` names, or else to stdout."""
    if path is None:
        return (show if output_format == "terminal" else emit)(chunks)
    check_output_files({output_format: path}, inputs)
    if output_format == "terminal":
        chunks = map(without_colours, chunks)
    write_atomically(path, [GENERATED, *chunks] if output_format == "skiplist" else chunks)


def refuse_overwriting(outputs: Iterable[Path | None], inputs: Iterable[Path]) -> None:
    """Refuse an output that is also an input, a history or another output."""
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
