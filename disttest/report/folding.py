"""A rank's failure as a terminal shows it: its own frames, and nothing that only repeats it. Pure.

Text that is not recognised stays. The reports have all of it anyway.
"""

import functools
import os
import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from disttest.core.text import counted, without_colours

_OF_A_RANK = re.compile(r"(rank|helper) \d+ ")
_MAIN = "the test's process failed:"

# Python's frames and pytest's short ones begin with their place, and pytest's long ones end with it.
_PLACE = re.compile(r'  File "(.*)", line \d+, in (.*)|((?!E )\S.*):\d+: in (\S+)')
_LONG_END = re.compile(r"((?!E |>)\S.*?):\d+: \w*")
_ABOVE_STATEMENT = re.compile(r"$|[ @)]|\w+ = |(async )?def ")
_SEPARATOR = re.compile(r"(_ )+_?")
_PACKAGE = re.compile(r".*/(?:site|dist)-packages/([^/.]+)|(?:.*/)?(disttest)/(?:runner|plugin)/")
_STANDARD = re.compile(r"<frozen |.*/lib(64)?/python3\.\d+t?/")

# The errors by which a launcher says that a rank has failed. The first kind holds the rank's traceback.
_REPEATS = re.compile(
    r"E +[\w.]*(ProcessRaisedException|ChildFailedError|RuntimeError: Process \d+ exited with error code)\b"
)
_EXITED = re.compile(r"E +[\w.]*ProcessExitedException: process (\d+) terminated with \w+ (?:code )?(\w+)")
_SECTION = re.compile(r"\n\n(?=(?:rank|helper) \d+ |Ranks: |When the test was ended, )")
# What pytest, torch's log and torch's excepthook put before each line.
_PREFIX = re.compile(r"(E {3,})?(\[rank\d+\]: ?)?([IWE]\d{4} [\d:.]+ +\d+ \S+\] ?|[A-Z]+ +torch\.\S+:\d+ )?")
_CHATTER = re.compile(
    r"Process [\w -]+-[\d:]+:|Process process \d+:|Caught exception:|Started process \d+ with pid \d+"
    r"|exiting process \d+ with exit code: \d+|Process \d+ terminated with exit code \d+, terminating .*"
    r"|Terminating process \d+ via signal SIGTERM|Sending process \d+ closing signal SIGTERM"
    r"|failed \(exitcode: 1\) local_rank: .*|\*{41}|Setting OMP_NUM_THREADS environment variable .*"
)


class _Frame(NamedTuple):
    file: str
    function: str
    lines: list[str]
    above: list[str] = []  # noqa: RUF012
    """The arguments and the source that pytest shows before the statement."""


def folded(details: str) -> str:
    """A failure that begins with a rank's. Any other stays as pytest wrote it."""
    if not _OF_A_RANK.match(details):
        return details
    ranks, heading, rest = details.partition(f"\n\n{_MAIN}\n")
    text = _fold(list(_parse(_once_each(ranks))))
    if heading:
        own = list(_parse(rest))
        echoed = _length_of_echo(own, ranks)
        rest = without_echoes(_fold(own[echoed:]), ranks).strip("\n")
        rest = re.sub(r"^Captured log \w+:(\n\n+|\n*\Z)", "", rest, flags=re.MULTILINE)
        has_error = not echoed or any(isinstance(each, _Frame) for each in own[echoed:])
        text += (heading if has_error else "\n\n") + rest
    return text.rstrip()


def _once_each(ranks: str) -> str:
    """Ranks whose tracebacks differ only in their frames' arguments and in addresses are shown once."""
    alike: dict[str | int, tuple[str, list[str]]] = {}
    for index, section in enumerate(_SECTION.split(ranks)):
        found = re.fullmatch(r"rank (\d+) failed:\n(.*)", section, re.DOTALL)
        if not found or "\nSo did " in section:
            alike[index] = section, []
            continue
        parts = (part if isinstance(part, str) else "\n".join(part.lines) for part in _parse(found[2]))
        key = re.sub(r" at 0x[0-9a-f]+", "", "\n".join(parts))
        alike.setdefault(key, (section, []))[1].append(found[1])
    return "\n\n".join(
        f"{section}\nSo did rank{'s' * (len(numbers) > 2)} {', '.join(numbers[1:])}."
        if numbers[1:]
        else section
        for section, numbers in alike.values()
    )


def _parse(text: str) -> Iterator[str | _Frame]:
    """The frames, and the lines between them."""
    lines, index, waiting = text.split("\n"), 0, list[str]()
    while index < len(lines):
        line, start, index = lines[index], index, index + 1
        if found := _PLACE.fullmatch(line):
            while index < len(lines) and lines[index].startswith(("    ", "  [Previous line")):
                index += 1
            frame = _Frame(found[1] or found[3], found[2] or found[4], lines[start:index])
        elif (found := _LONG_END.fullmatch(line)) and (
            marks := [n for n, x in enumerate(waiting) if x[:2] == "> "]
        ):
            first = marks[-1]
            while first and _ABOVE_STATEMENT.match(waiting[first - 1]):
                first -= 1
            first = max((n + 1 for n, x in enumerate(waiting) if _SEPARATOR.fullmatch(x)), default=first)
            above, statement = waiting[first : marks[-1]], waiting[marks[-1] :]
            name = re.search(r"\bdef (\w+)", "\n".join(above))
            frame, waiting = (
                _Frame(found[1], name[1] if name else "", [*statement, line], above),
                waiting[:first],
            )
        else:
            waiting.append(line)
            continue
        yield from (each for each in waiting if not _SEPARATOR.fullmatch(each))
        yield frame
        waiting = []
    yield from waiting


def _length_of_echo(parts: list[str | _Frame], ranks: str) -> int:
    """How many parts make up the first traceback of the test's process, if it only repeats the ranks'."""
    for index, part in enumerate(parts):
        lines = [part] if isinstance(part, str) else part.lines
        if error := next((line for line in lines if line.startswith("E ")), ""):
            if not _repeats(error, ranks):
                return 0
            while index < len(parts) and (parts[index] is part or str(parts[index]).startswith("E ")):
                index += 1
            return index
    return 0


def _repeats(error: str, ranks: str) -> bool:
    """A program's exit code never does, since nothing tells whether these ranks were that program's."""
    if not (found := _EXITED.match(error)):
        return bool(_REPEATS.match(error)) and " failed:\n" in ranks
    # If that rank has a traceback too, the test has launched more than once, and its error says where.
    ended = re.search(rf"^rank \d+ (exited with code|was killed by) {found[2]}\b", ranks, re.MULTILINE)
    return bool(ended) and f"rank {found[1]} failed:\n" not in ranks


def _fold(parts: list[str | _Frame]) -> str:
    """The frame that raised always stays, since its line may be all that there is to know."""
    # A test may itself be installed, as PyTorch's for RPC are. Its whole file is then the test's own.
    frames = (part for part in parts if isinstance(part, _Frame))
    tests = {each.file for each in frames if re.match(r"_?test_(?!wrapper)", each.function)}

    def library(frame: _Frame) -> str:
        return "" if frame.file in tests else _library(frame.file)

    lines: list[str] = []
    for is_frame, run in groupby(parts, lambda part: isinstance(part, _Frame)):
        if not is_frame:
            lines += map(str, run)
            continue
        *outer, last = (each for each in run if isinstance(each, _Frame))
        for is_folded, group in groupby(outer, lambda frame: bool(library(frame))):
            if is_folded:
                names = [library(frame) for frame in group]
                lines.append(f"  [{counted(len(names), 'frame')} of {', '.join(dict.fromkeys(names))}]")
            else:
                lines += (line for frame in group for line in (*frame.above, *frame.lines))
        lines += last.lines if library(last) else (*last.above, *last.lines)
    return "\n".join(lines)


@functools.cache
def _library(file: str) -> str:
    """What the file is part of. Empty for the project's own code, and for a file of tests."""
    if re.fullmatch(r"test_.*\.py|.*_test\.py", os.path.basename(file)):
        return ""
    if found := _PACKAGE.match(f"/{file}"):
        return found[1] or found[2]
    if _STANDARD.match(file):
        return "Python"
    top, inside, _ = file.partition("torch/")
    if inside and (not top.strip("./") or os.path.isfile(f"{top}torch/torch_version.py")):  # A checkout.
        return "torch"
    return ""


def without_echoes(output: str, details: str) -> str:
    """Output without the tracebacks that the details have, or launchers' talk of ending the ranks."""
    if not _OF_A_RANK.match(details):
        return output
    lines = output.split("\n")
    bare = [_PREFIX.sub("", without_colours(line), 1).rstrip() for line in lines]
    known, kept, index = {"", *map(str.rstrip, details.split("\n"))}, [], 0
    while index < len(lines):
        if (end := _end_of_echo(bare, index, known, details)) == index and not (
            _CHATTER.fullmatch(bare[index].strip())
            or (not bare[index] and lines[index][:2] not in ("", "E "))
        ):
            kept.append(lines[index])
        index = max(end, index + 1)
    return "\n".join(kept)


def _end_of_echo(lines: list[str], start: int, known: set[str], details: str) -> int:
    """The line after a traceback that begins at `start` and only repeats the details. Else `start`."""
    if lines[start] != "Traceback (most recent call last):":
        return start
    error = next((n for n in range(start + 1, len(lines)) if not lines[n].startswith(" ")), start)
    if "ChildFailedError" in lines[error]:
        rules = (n + 1 for n in range(error + 2, len(lines)) if set(lines[n]) == {"="})
        return next(rules, start) if " failed:\n" in details else start
    raised = next((line for line in reversed(lines[start:error]) if line.startswith("  File ")), None)
    if raised not in known or f"\n{lines[error]}" not in details:
        return start
    end = error + 1
    while end < len(lines) and lines[end] in known and lines[end] != lines[start]:
        end += 1
    return end
