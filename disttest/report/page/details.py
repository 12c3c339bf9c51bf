"""What a row opens to, as blocks that `details.js` draws. Equal blocks are stored once."""

import shlex
from collections.abc import Callable, Iterator

import msgspec

from disttest.core.ids import split_variant
from disttest.core.result import Attempt, Result, RunInfo
from disttest.hardware.machine import Machine
from disttest.report.describe import Fact, describe_attempt, origin_facts
from disttest.report.junit import TEXT_LIMIT, clip
from disttest.report.rerun import as_argument, rerun_command


class DetailBlock(msgspec.Struct, frozen=True):
    """A part of the details. It reaches the script as the name of its class, and then its fields."""


class FactList(DetailBlock, frozen=True):
    pairs: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, *pairs: tuple[str, object]) -> "FactList":
        """Leaves out the names that have no value."""
        return cls(tuple((name, "yes" if value is True else str(value)) for name, value in pairs if value))


class Notice(DetailBlock, frozen=True):
    text: str


class Printout(DetailBlock, frozen=True):
    text: str


class ShellCommand(DetailBlock, frozen=True):
    """A shell command with a button that copies it."""

    title: str
    text: str


class Fold(DetailBlock, frozen=True):
    title: str
    status: str
    is_open: bool
    blocks: tuple[DetailBlock, ...]


def run_facts(info: RunInfo, machine: Machine | None) -> list[Fact]:
    others = {"machine": machine and machine.describe(), "host": info.origin.host, "job": info.origin.job_url}
    return [*origin_facts(info), *(Fact(label, text) for label, text in others.items() if text)]


Locate = Callable[[str], str]
"""Gives the path from the project's folder for the file of an id."""


def rerun_block(info: RunInfo, result: Result, locate: Locate) -> ShellCommand:
    """A test that another runner ran gets a command too, if its id names a Python file."""
    file, colons, name = split_variant(result.id)[0].partition("::")
    is_python = file.endswith(".py")
    plain = (
        shlex.join(["disttest", "run", as_argument("", locate(file) + colons + name)]) if is_python else ""
    )
    return ShellCommand("rerun", rerun_command(info, result) or plain)


def result_details(result: Result, info: RunInfo, locate: Locate) -> tuple[DetailBlock, ...]:
    """The job, the rerun command and the attempts. The first attempt that did not pass is open."""
    if not (result.failure or result.warnings or result.fails_run or result.outcome == "xfailed"):
        return ()
    first = next((attempt for attempt in result.attempts if attempt.outcome != "passed"), None)
    attempts = (
        Fold(describe_attempt(number, each), each.outcome, each is first, tuple(_outputs(each)))
        for number, each in enumerate(result.attempts, 1)
    )
    job = FactList.of(("job", result.job_url or info.origin.job_url))
    return job, *map(Notice, result.warnings), rerun_block(info, result, locate), *attempts


def _outputs(attempt: Attempt) -> Iterator[DetailBlock]:
    yield from _output(attempt.details)
    for rank in attempt.ranks if attempt.outcome != "passed" else ():
        title = f"{rank.name}: {rank.status}".removesuffix(": ") + (f" ({rank.log})" if rank.log else "")
        yield Fold(title, "", len(attempt.ranks) <= 2, _output(rank.output))


def _output(text: str) -> tuple[DetailBlock, ...]:
    return (Printout(clip(text, TEXT_LIMIT).strip("\n")),) if text.strip() else ()
