"""What a run was asked to do: as flags or the API give it, and as its journal stores it."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

from disttest.core.config.defaults import EXECUTORS
from disttest.core.errors import ExitCode, InputError
from disttest.core.machine import MAX_VIRTUAL_GPUS
from disttest.core.result import Run
from disttest.core.shards import parse_shard
from disttest.core.suite import MAX_JOBS, Jobs
from disttest.runner.plan.keywords import Keyword
from disttest.runner.suites.manifest import split_path
from disttest.runner.suites.settings import ISOLATIONS, is_module_name

SELECTING = (
    "ids",
    "only",
    "suites",
    "keyword",
    "marks",
    "pytest_args",
    "machine",
    "virtual_gpus",
    "world_size",
    "nodes",
    "only_listed",
    "lift",
    "shard",
)
"""The fields that decide which tests a run has, and which `--resume` therefore cannot change."""
REPRODUCING = (
    "project",
    "skiplists",
    "marks",
    "pytest_args",
    "machine",
    "virtual_gpus",
    "world_size",
    "nodes",
    "only_listed",
    "lift",
    "timeout",
    "isolation",
    "preload",
    "cold",
)
"""The fields that a command needs, beside the suite, to run one test again as it ran."""

_FLAGS = {
    "suites": "--suite",
    "skiplists": "--skiplist",
    "keyword": "-k",
    "marks": "-m",
    "jobs": "-j",
    "project": "-C",
}
_WITHOUT_FLAG = ("ids", "only", "pytest_args")
_LEAST = {"virtual_gpus": 1, "world_size": 1, "nodes": 1, "retries": 0, "repeat": 1}
_FRACTIONAL = ("timeout", "verify_cold")
_PATHS = ("timings", "junit", "html", "baseline")


@dataclass(frozen=True)
class RunSpec:
    """Each field is the flag of its name, unless `_FLAGS` has another. Journals store these names.

    A RunSpec that exists has sound values. The files that it names are checked by `read_inputs`.
    """

    ids: tuple[str, ...] = ()
    only: tuple[str, ...] = ()
    """Exact ids to which the selection is narrowed, as by `--last-failed`. They need not exist."""
    project: str | None = None
    """None: the project around the current folder."""
    suites: tuple[str, ...] = ()
    skiplists: tuple[str, ...] = ()
    machine: str | None = None
    virtual_gpus: int | None = None
    keyword: str | None = None
    marks: str | None = None
    pytest_args: tuple[str, ...] = ()
    """The words after `--`, from the first option on."""
    world_size: int | None = None
    nodes: int | None = None
    only_listed: bool = False
    lift: tuple[str, ...] = ()
    expect: tuple[str, ...] = ()
    jobs: Jobs = None
    timeout: float | None = None
    retries: int | None = None
    repeat: int | None = None
    isolation: str | None = None
    preload: tuple[str, ...] = ()
    cold: bool = False
    verify_cold: float | None = None
    no_confirm: bool = False
    fail_fast: bool = False
    timings: Path | None = None
    shard: str | None = None
    junit: Path | None = None
    html: Path | None = None
    baseline: Path | None = None
    executor: str | None = None

    def __post_init__(self) -> None:
        for name, least in _LEAST.items():
            if (value := getattr(self, name)) is not None and (type(value) is not int or value < least):
                raise InputError(f"{_flag(name)} takes a whole number of at least {least}, not {value!r}")
        if self.jobs not in (None, "auto") and not (type(self.jobs) is int and 1 <= self.jobs <= MAX_JOBS):
            raise InputError(f"-j takes `auto` or a whole number from 1 to {MAX_JOBS}, not {self.jobs!r}")
        if self.virtual_gpus and self.virtual_gpus > MAX_VIRTUAL_GPUS:
            raise InputError(f"--virtual-gpus takes at most {MAX_VIRTUAL_GPUS}")
        if self.timeout is not None and not (
            isinstance(self.timeout, int | float) and 0 < self.timeout < math.inf
        ):
            raise InputError("--timeout takes a number of seconds")
        if self.verify_cold is not None and not (
            type(self.verify_cold) in (int, float) and 0 <= self.verify_cold <= 100
        ):
            raise InputError(f"--verify-cold takes a percentage from 0 to 100, not {self.verify_cold!r}")
        if self.executor not in (None, *EXECUTORS):
            raise InputError(f"--executor is {' or '.join(EXECUTORS)}, not {self.executor!r}")
        if self.isolation not in (None, *ISOLATIONS):
            raise InputError(f"--isolation is one of {', '.join(ISOLATIONS)}, not {self.isolation!r}")
        for name in self.preload:
            if not is_module_name(name):
                raise InputError(
                    f"--preload takes a module's name, such as torch.distributed.fsdp, not {name!r}"
                )
        if self.pytest_args and not is_pytest_option(self.pytest_args[0]):
            raise InputError(f"pytest's arguments must begin with an option, not {self.pytest_args[0]!r}")
        if self.shard:
            parse_shard(self.shard)
        Keyword(self.keyword or "")

    def given(self) -> dict[str, Any]:
        """The fields that are set."""
        values = ((field, getattr(self, field.name)) for field in fields(self))
        return {field.name: value for field, value in values if value != field.default}

    def settings(self) -> dict[str, Any]:
        """What it changes in the settings of every test, as an override would."""
        marks = () if self.marks is None else ("-m", self.marks)
        changes = {
            "pytest_args": (*marks, *self.pytest_args),
            "isolation": self.isolation,
            "preload": self.preload,
        }
        return {name: value for name, value in changes.items() if value}

    def part(self, *names: str) -> "RunSpec":
        return RunSpec(**{name: getattr(self, name) for name in names})

    def to_json(self) -> dict[str, Any]:
        return {name: str(value) if name in _PATHS else value for name, value in self.given().items()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "RunSpec":
        if unknown := data.keys() - {field.name for field in fields(cls)}:
            raise InputError(f"it uses {_flag(min(unknown))}, which this disttest lacks; upgrade disttest")
        values: dict[str, Any] = {
            name: Path(value) if name in _PATHS else tuple(value) if isinstance(value, list) else value
            for name, value in data.items()
        }
        return cls(**values)

    def arguments(self) -> list[str]:
        """The same for `disttest run`."""
        words: list[str] = []
        for name, value in self.given().items():
            if value is True:
                words.append(_flag(name))
            elif name not in _WITHOUT_FLAG:
                for each in value if isinstance(value, tuple) else (value,):
                    words += [_flag(name), f"{each:.15g}" if isinstance(each, float) else str(each)]
        # After `--`, no id can be taken for a flag.
        rest = [*(f"./{each}" if is_pytest_option(each) else each for each in self.ids), *self.pytest_args]
        return [*words, "--", *rest] if rest else words

    @classmethod
    def from_arguments(cls, arguments: Sequence[str]) -> "RunSpec":
        """For the journals of version 0.1.0, which hold only arguments, and only ids after `--`."""
        by_flag = {_flag(field.name): field for field in fields(cls)}
        data: dict[str, Any] = {}
        words = iter(arguments)
        for word in words:
            field = by_flag["--ids" if word == "--" else word]
            if word == "--":
                data["ids"] = list(words)
            elif field.default is False:
                data[field.name] = True
            elif field.default == ():
                data.setdefault(field.name, []).append(next(words))
            else:
                kind = int if field.name in (*_LEAST, "jobs") else float if field.name in _FRACTIONAL else str
                data[field.name] = kind(next(words))
        return cls.from_json(data)


class Invocation(NamedTuple):
    """What concerns only this call, and so is neither stored nor resumed."""

    out: Path | None = None
    resume: Path | None = None
    last_failed: bool = False
    ids_from: Path | None = None
    """Its ids are in the spec already."""
    stream: bool = False
    pdb: bool = False
    slurm: Mapping[str, Any] = {}
    """Changes to the fields of SlurmOptions, which a Slurm run keeps in a record of its own."""


class Finished(NamedTuple):
    run: Run
    folder: Path
    exit_code: ExitCode


def is_pytest_option(word: str) -> bool:
    """After `--` come ids, of which one may begin with a dash too, and then pytest's arguments."""
    if not re.match(r"--?[^-]", word):
        return False
    path = split_path(word)[0]
    return not (os.path.exists(path) or (path.endswith(".py") and "=" not in path))


def _flag(name: str) -> str:
    return _FLAGS.get(name, "--" + name.replace("_", "-"))
