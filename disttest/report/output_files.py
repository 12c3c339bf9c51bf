"""The rule for every file that an option names as an output.

It replaces only an empty file, or an earlier report in the same format. A format is known by how it begins.
"""

import re
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path

from disttest.core.errors import InputError
from disttest.core.files import encoding_of, head_of, is_stream, write_atomically
from disttest.core.text import without_colours
from disttest.report.history_file import is_history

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


def write_output(path: Path, output_format: str, chunks: Iterable[str], inputs: Iterable[Path] = ()) -> None:
    """What `-o` does."""
    check_output_files({output_format: path}, inputs)
    if output_format == "terminal":
        chunks = map(without_colours, chunks)
    elif output_format == "skiplist":
        chunks = chain([GENERATED], chunks)
    write_atomically(path, chunks)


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
