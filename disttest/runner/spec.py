"""What a run was asked to do: as flags or the API give it, and as its journal stores it.

To add a flag to `run`, give `RunSpec` a field, and `disttest.run` a keyword.
"""

import enum
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec

from disttest.core.config.defaults import JOBS
from disttest.core.config.flags import Flag, flags_of
from disttest.core.config.kinds import SECONDS, integer, kind
from disttest.core.config.nodes import Node
from disttest.core.errors import ExitCode, InputError
from disttest.core.keywords import Keyword
from disttest.core.machine import MAX_VIRTUAL_GPUS
from disttest.core.result import Run
from disttest.core.shards import parse_shard
from disttest.core.suite import Jobs
from disttest.runner.suites.manifest import split_path
from disttest.runner.suites.settings import ISOLATION, MODULES, RANKS


class Role(enum.Flag):
    """What a field of RunSpec decides. Each field states its own."""

    SELECTS = enum.auto()
    """Which tests the run has. `--resume` cannot change it."""
    REPRODUCES = enum.auto()
    """How a test runs. The command that runs one test again repeats it."""
    BOTH = SELECTS | REPRODUCES
    NEITHER = 0


def _percentage(node: Node) -> float:
    what = "a percentage from 0 to 100"
    if node.number(what) > 100:
        raise node.expected(what)
    return node.number()


@dataclass(frozen=True)
class RunSpec:
    """Journals store the names of these fields.

    A RunSpec that exists has sound values. The files that it names are checked by `read_inputs`.
    """

    ids: Annotated[tuple[str, ...], Role.SELECTS] = ()
    only: Annotated[tuple[str, ...], Role.SELECTS] = ()
    """Exact ids to which the selection is narrowed, as by `--last-failed`. They need not exist."""
    project: Annotated[
        str | None,
        Flag("Look for suites, skiplists and configs from DIR instead of the current folder.", names="-C"),
        Role.REPRODUCES,
    ] = None
    suites: Annotated[tuple[str, ...], Flag("A suite.", "NAME|FILE", names="--suite"), Role.SELECTS] = ()
    skiplists: Annotated[
        tuple[str, ...],
        Flag("Use this skiplist instead of those that would be found.", "NAME|FILE", names="--skiplist"),
        Role.REPRODUCES,
    ] = ()
    machine: Annotated[
        str | None, Flag("Assume this machine instead of detecting the hardware.", "NAME|FILE"), Role.BOTH
    ] = None
    virtual_gpus: Annotated[
        int | None,
        Flag("Show tests N virtual GPUs, on the real NVIDIA GPUs.", "N", integer(1, MAX_VIRTUAL_GPUS)),
        Role.BOTH,
    ] = None
    keyword: Annotated[
        str | None,
        Flag("Only tests whose id or marks match, as in pytest.", "EXPR", names="-k"),
        Role.SELECTS,
    ] = None
    marks: Annotated[
        str | None, Flag("Only tests whose marks match, as in pytest.", "EXPR", names="-m"), Role.BOTH
    ] = None
    pytest_args: Annotated[tuple[str, ...], Role.BOTH] = ()
    """The words after `--`, from the first option on."""
    world_size: Annotated[
        int | None, Flag("Run test paths on N ranks, as torchrun does.", "N", RANKS), Role.BOTH
    ] = None
    nodes: Annotated[
        int | None, Flag("Lay launched ranks out as N nodes, on this machine.", "N", RANKS), Role.BOTH
    ] = None
    only_listed: Annotated[
        bool, Flag("Only tests that a skiplist names, with their entries lifted."), Role.BOTH
    ] = False
    lift: Annotated[
        tuple[str, ...],
        Flag("Lift the skips in the source with this decorator, platform, place or test.", "PATTERN"),
        Role.BOTH,
    ] = ()
    expect: Annotated[
        tuple[str, ...], Flag("Exit with 3 unless this holds, as in 'gpus>=4'.", "CONDITION"), Role.NEITHER
    ] = ()
    jobs: Annotated[
        Jobs,
        Flag(
            "Tests at once. `auto`: as many as the machine bears. Default: 1, unless a suite is `parallel`.",
            "N|auto",
            JOBS,
            "-j --jobs",
        ),
        Role.NEITHER,
    ] = None
    timeout: Annotated[
        float | None, Flag("The limit for each test.", "SECONDS", SECONDS), Role.REPRODUCES
    ] = None
    retries: Annotated[
        int | None, Flag("Retry a failed test up to N times.", "N", integer(0)), Role.NEITHER
    ] = None
    repeat: Annotated[
        int | None, Flag("Run each test N times, and show failure rates.", "N", integer(1)), Role.NEITHER
    ] = None
    isolation: Annotated[
        str | None, Flag("How long processes and fixtures are kept.", kind=ISOLATION), Role.REPRODUCES
    ] = None
    preload: Annotated[
        tuple[str, ...], Flag("Import this once, for all files.", "MODULE", MODULES), Role.REPRODUCES
    ] = ()
    cold: Annotated[bool, Flag("Start every process in a new interpreter."), Role.REPRODUCES] = False
    verify_cold: Annotated[
        float | None,
        Flag(
            "Run this share of the warm passes again, cold. One that then fails is a failure.",
            "PERCENT",
            kind({}, _percentage),
        ),
        Role.NEITHER,
    ] = None
    no_confirm: Annotated[bool, Flag("Do not run a failed test once more, cold and alone."), Role.NEITHER] = (
        False
    )
    fail_fast: Annotated[
        bool, Flag("Start no more tests after a failure.", names="--fail-fast -x"), Role.NEITHER
    ] = False
    timings: Annotated[
        Path | None,
        Flag("Durations that balance the shards: ours, a history, pytest-split's or PyTorch's.", "FILE"),
        Role.NEITHER,
    ] = None
    shard: Annotated[str | None, Flag("Only the tests of shard I of N.", "I/N"), Role.SELECTS] = None
    junit: Annotated[
        Path | None, Flag("Write JUnit here, as well as in the run's folder.", "FILE"), Role.NEITHER
    ] = None
    html: Annotated[Path | None, Flag("Write the report as one HTML page.", "FILE"), Role.NEITHER] = None
    baseline: Annotated[
        Path | None,
        Flag("Fail only for failures that a run, JUnit or history lacks.", "REPORT"),
        Role.NEITHER,
    ] = None
    executor: Annotated[str | None, Flag("Where the tests run. Default: local."), Role.NEITHER] = None

    def __post_init__(self) -> None:
        for name, flag in flags_of(RunSpec).items():
            if (value := getattr(self, name)) is not None:
                # The value as its reader gives it, such as a word in lower case.
                object.__setattr__(self, name, flag.read(value))
        if self.pytest_args and not is_pytest_option(self.pytest_args[0]):
            raise InputError(f"pytest's arguments must begin with an option, not {self.pytest_args[0]!r}")
        if self.shard:
            parse_shard(self.shard)
        Keyword(self.keyword or "")

    def given(self) -> dict[str, Any]:
        """The fields that are set."""
        values = ((field, getattr(self, field.name)) for field in fields(self))
        return {field.name: value for field, value in values if value != field.default}

    def part(self, role: Role) -> "RunSpec":
        """Just the fields with this role."""
        return RunSpec(**{name: value for name, value in self.given().items() if role in _ROLES[name]})

    def settings(self) -> dict[str, Any]:
        """What the flags change in the settings of every test. They outrank marks and overrides."""
        marks = () if self.marks is None else ("-m", self.marks)
        changes = {
            "pytest_args": (*marks, *self.pytest_args),
            "nodes": self.nodes,
            "timeout": self.timeout,
            "retries": self.retries,
            "isolation": self.isolation,
            "preload": self.preload,
            "start": "cold" if self.cold else None,
        }
        return {name: value for name, value in changes.items() if value not in (None, ())}

    def to_json(self) -> dict[str, Any]:
        return {
            name: str(value) if isinstance(value, Path) else value for name, value in self.given().items()
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "RunSpec":
        if unknown := data.keys() - _ROLES.keys():
            flag = "--" + min(unknown).replace("_", "-")
            raise InputError(f"it uses {flag}, which this disttest lacks; upgrade disttest")
        try:
            return msgspec.convert(data, cls, dec_hook=lambda path_type, text: path_type(text))
        except msgspec.ValidationError as error:
            raise InputError(str(error)) from None

    def arguments(self) -> list[str]:
        """The arguments of `disttest run` that mean the same."""
        words: list[str] = []
        flags = flags_of(RunSpec)
        for name, value in self.given().items():
            if value is True:
                words.append(flags[name].name)
            elif name in flags:
                for each in value if isinstance(value, tuple) else (value,):
                    words += [flags[name].name, f"{each:.15g}" if isinstance(each, float) else str(each)]
        # After `--`, no id can be taken for a flag.
        rest = [*(f"./{each}" if is_pytest_option(each) else each for each in self.ids), *self.pytest_args]
        return [*words, "--", *rest] if rest else words

    @classmethod
    def from_arguments(cls, arguments: Sequence[str]) -> "RunSpec":
        """For the journals of version 0.1.0, which hold only arguments, and only ids after `--`."""
        by_flag = {flag.name: (name, flag) for name, flag in flags_of(RunSpec).items()}
        data: dict[str, Any] = {}
        words = iter(arguments)
        for word in words:
            if word == "--":
                data["ids"] = list(words)
                break
            name, flag = by_flag[word]
            if (default := getattr(cls, name)) == ():
                data.setdefault(name, []).append(next(words))
            else:
                data[name] = default is False or flag.read(next(words))
        return cls.from_json(data)


_ROLES: dict[str, Role] = {name: hint.__metadata__[-1] for name, hint in RunSpec.__annotations__.items()}


class Invocation(NamedTuple):
    """What concerns only this call of `run`, and so is neither stored nor resumed."""

    out: Path | None = None
    resume: Path | None = None
    last_failed: bool = False
    ids_from: Path | None = None
    """Its ids are in the spec already."""
    stream: bool = False
    pdb: bool = False
    slurm: Mapping[str, Any] = {}
    """The fields of SlurmOptions that flags have set."""
    split_file: Path | None = None
    """Set by an executor for a shard of its run, which is no run of the user's own. See `executors.split`."""


class Finished(NamedTuple):
    """How a call of `run` has ended."""

    run: Run
    folder: Path
    exit_code: ExitCode


def is_pytest_option(word: str) -> bool:
    """Tells pytest's first option from an id before it, which may begin with a dash too."""
    if not re.match(r"--?[^-]", word):
        return False
    path = split_path(word)[0]
    return not (os.path.exists(path) or (path.endswith(".py") and "=" not in path))
