"""What a run was asked to do: as flags or the API give it, and as its journal stores it.

To add a flag to `run`, give `RunSpec` a field, and `disttest.run` a keyword.
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from disttest.core.config.defaults import JOBS
from disttest.core.config.flags import Role, flag, flags_of
from disttest.core.config.nodes import SECONDS, Kind, Node, integer
from disttest.core.errors import ExitCode, InputError
from disttest.core.ids import split_path
from disttest.core.keywords import Keyword
from disttest.core.result import Run
from disttest.core.shards import parse_shard
from disttest.core.suite import Jobs
from disttest.hardware.machine import MAX_VIRTUAL_GPUS
from disttest.runner.suites.settings import ISOLATION, MODULES, RANKS


def _percentage(node: Node) -> float:
    what = "a percentage from 0 to 100"
    if node.number(what) > 100:
        raise node.expected(what)
    return node.number()


def _check_delays(texts: Sequence[str]) -> None:
    from disttest.runner.protocol.delays import Delay

    places = set()
    for text in texts:
        try:
            place = Delay.parse(text).place
        except ValueError as error:
            raise InputError(f"--delay {text!r}: {error}") from None
        if place in places:
            raise InputError(f"--delay {text!r}: another delay has the same place")
        places.add(place)


@dataclass(frozen=True)
class RunSpec:
    """Journals store the names of these fields.

    A RunSpec that exists has sound values. The files that it names are checked by `read_inputs`.
    """

    ids: tuple[str, ...] = flag(Role.SELECTS, default=())
    only: tuple[str, ...] = flag(Role.SELECTS, default=())
    """Exact ids to which the selection is narrowed, as by `--last-failed`. They need not exist."""
    project: str | None = flag(Role.REPRODUCES, "The project's folder.", names="-C")
    suites: tuple[str, ...] = flag(Role.SELECTS, "A suite.", "NAME|FILE", names="--suite", default=())
    skiplists: tuple[str, ...] = flag(
        Role.REPRODUCES,
        "Use this skiplist instead of those that would be found.",
        "NAME|FILE",
        names="--skiplist",
        default=(),
    )
    machine: str | None = flag(
        Role.BOTH, "Assume this machine instead of detecting the hardware.", "NAME|FILE"
    )
    virtual_gpus: int | None = flag(
        Role.BOTH, "Show tests N virtual GPUs, on the real NVIDIA GPUs.", "N", integer(1, MAX_VIRTUAL_GPUS)
    )
    keyword: str | None = flag(
        Role.SELECTS, "Only tests whose id or marks match, as in pytest.", "EXPR", names="-k"
    )
    marks: str | None = flag(Role.BOTH, "Only tests whose marks match, as in pytest.", "EXPR", names="-m")
    pytest_args: tuple[str, ...] = flag(Role.BOTH, default=())
    """The options for pytest, with their values."""
    world_size: int | None = flag(Role.BOTH, "Run test paths on N ranks, as torchrun does.", "N", RANKS)
    nodes: int | None = flag(Role.BOTH, "Lay launched ranks out as N nodes, on this machine.", "N", RANKS)
    only_listed: bool = flag(
        Role.BOTH, "Only tests that a skiplist names, with their entries lifted.", default=False
    )
    lift: tuple[str, ...] = flag(
        Role.BOTH,
        "Lift the skips in the source with this decorator, platform, place or test.",
        "PATTERN",
        default=(),
    )
    expect: tuple[str, ...] = flag(
        Role.NEITHER, "Exit with 3 unless this holds, as in 'gpus>=4'.", "CONDITION", default=()
    )
    jobs: Jobs = flag(
        Role.NEITHER,
        "Tests at once. `auto`: as many as the machine bears. Default: 1, unless a suite is `parallel`.",
        "N|auto",
        JOBS,
        "-j --jobs",
    )
    timeout: float | None = flag(Role.REPRODUCES, "The limit for each test.", "SECONDS", SECONDS)
    retries: int | None = flag(Role.NEITHER, "Retry a failed test up to N times.", "N", integer(0))
    repeat: int | None = flag(Role.NEITHER, "Run each test N times, and show failure rates.", "N", integer(1))
    until_fail: bool = flag(
        Role.NEITHER, "Run the tests again and again until one fails, at most --repeat times.", default=False
    )
    delay: tuple[str, ...] = flag(
        Role.REPRODUCES,
        "Hold a rank back, as in 'rank 0: 0.2 s after barrier at ckpt.py:8'. See `hunt`.",
        "SPEC",
        default=(),
    )
    isolation: str | None = flag(Role.REPRODUCES, "How long processes and fixtures are kept.", kind=ISOLATION)
    preload: tuple[str, ...] = flag(
        Role.REPRODUCES, "Import this once, for all files.", "MODULE", MODULES, default=()
    )
    cold: bool = flag(Role.REPRODUCES, "Start every process in a new interpreter.", default=False)
    verify_cold: float | None = flag(
        Role.NEITHER,
        "Run this share of the warm passes again, cold. One that then fails is a failure.",
        "PERCENT",
        Kind({}, _percentage),
    )
    no_confirm: bool = flag(
        Role.NEITHER, "Do not run a failed test once more, cold and alone.", default=False
    )
    fail_fast: bool = flag(
        Role.NEITHER, "Start no more tests after a failure.", names="--fail-fast -x", default=False
    )
    timings: Path | None = flag(
        Role.NEITHER,
        "Durations that balance the shards: ours, a history, pytest-split's or PyTorch's.",
        "FILE",
    )
    shard: str | None = flag(Role.SELECTS, "Only the tests of shard I of N.", "I/N")
    junit: Path | None = flag(Role.NEITHER, "Write JUnit here, as well as in the run's folder.", "FILE")
    html: Path | None = flag(Role.NEITHER, "Write the report as one HTML page.", "FILE")
    baseline: Path | None = flag(
        Role.NEITHER, "Fail only for failures that a run, JUnit or history lacks.", "REPORT"
    )
    executor: str | None = flag(Role.NEITHER, "Where the tests run. Default: local.")

    def __post_init__(self) -> None:
        for name, each in flags_of(RunSpec).items():
            if (value := getattr(self, name)) is not None:
                # The value as its reader gives it, such as a word in lower case.
                object.__setattr__(self, name, each.read(value))
        if self.pytest_args and not is_pytest_option(self.pytest_args[0]):
            raise InputError(f"pytest's arguments must begin with an option, not {self.pytest_args[0]!r}")
        if self.shard:
            parse_shard(self.shard)
        Keyword(self.keyword or "")
        if self.delay:
            _check_delays(self.delay)

    def given(self) -> dict[str, Any]:
        """The fields that are set."""
        values = ((field, getattr(self, field.name)) for field in fields(self))
        return {field.name: value for field, value in values if value != field.default}

    def part(self, role: Role) -> "RunSpec":
        """Just the fields with this role."""
        names = (name for name, each in flags_of(RunSpec).items() if role in each.role)
        return RunSpec(**{name: getattr(self, name) for name in names})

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
        return dict(msgspec.to_builtins(self.given(), enc_hook=str))

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "RunSpec":
        if unknown := data.keys() - flags_of(RunSpec).keys():
            name = "--" + min(unknown).replace("_", "-")
            raise InputError(f"it uses {name}, which this disttest lacks; upgrade disttest")
        try:
            return msgspec.convert(data, cls, dec_hook=lambda path_type, text: path_type(text))
        except msgspec.ValidationError as error:
            # msgspec ends with the field's path, as in "Expected `int`, got `str` - at `$.retries`".
            problem, _, path = str(error).partition(" - at `$.")
            name = re.split(r"\W", path)[0]
            raise InputError(f"{name}: {problem[0].lower()}{problem[1:]}" if name else problem) from None

    def arguments(self) -> list[str]:
        """The arguments of `disttest run` that mean the same."""
        words: list[str] = []
        flags = flags_of(RunSpec)
        for name, value in self.given().items():
            if value is True:
                words.append(flags[name].name)
            elif flags[name].help:
                for each in value if isinstance(value, tuple) else (value,):
                    words += [flags[name].name, f"{each:.15g}" if isinstance(each, float) else str(each)]
        # After `--`, no id can be taken for a flag.
        rest = [*(f"./{each}" if is_pytest_option(each) else each for each in self.ids), *self.pytest_args]
        return [*words, "--", *rest] if rest else words

    @classmethod
    def from_arguments(cls, arguments: Sequence[str]) -> "RunSpec":
        """For the journals of version 0.1.0, which hold only arguments, and only ids after `--`."""
        by_flag = {each.name: (name, each) for name, each in flags_of(RunSpec).items()}
        data: dict[str, Any] = {}
        words = iter(arguments)
        for word in words:
            if word == "--":
                data["ids"] = list(words)
                break
            name, declared = by_flag[word]
            if (default := getattr(cls, name)) == ():
                data.setdefault(name, []).append(next(words))
            else:
                data[name] = default is False or declared.read(next(words))
        return cls.from_json(data)


class Invocation(NamedTuple):
    """What concerns only this call of `run`, and so is neither stored nor resumed."""

    out: Path | None = None
    resume: Path | None = None
    last_failed: bool = False
    ids_from: Path | None = None
    """Its ids are in the spec already."""
    stream: bool = False
    pdb: bool = False
    hold: bool = False
    slurm: Mapping[str, Any] = {}
    """The fields of SlurmOptions that flags have set."""
    split_file: Path | None = None
    """Set by an executor for a shard of its run, which is no run of the user's own. See `write_split`."""


class CompletedRun(NamedTuple):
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
