"""A suite, and the settings that its manifest, overrides and marks give a test."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from disttest.core.config.conditions import Condition
from disttest.core.ids import Variant
from disttest.core.pytorch_checkout import is_run_test
from disttest.core.skiplists import Skiplist
from disttest.hardware.machine import Machine

Jobs = int | Literal["auto"] | None
"""How many tests run at once. None where no flag or setting gives it."""
MAX_JOBS = 1024
Isolation = Literal["test", "class", "file", "session"]


@dataclass(frozen=True)
class PerGpu:
    """A world size that follows the GPU count."""

    min: int = 1
    max: int | None = None
    cpu: int | None = None
    """The world size without GPUs; None skips there."""


class DefaultTimeout(float):
    """A time limit that no flag or setting gave, which the planner may scale to the machine."""


@dataclass(frozen=True)
class Settings:
    """How a test is run. `runner/suites/settings.py` has each field's reader and its description."""

    launch: Literal["self", "ranks"] = "self"
    world_size: int | PerGpu | None = None
    nodes: int = 1
    """Launched ranks are laid out as this many nodes."""
    backend: str | None = None
    env: tuple[tuple[str, str], ...] = ()
    requires: tuple[Condition, ...] = ()
    timeout: float = DefaultTimeout(300)
    import_timeout: float | None = None
    """For importing and collecting a file. None: `timeout`, but 30 seconds at least."""
    retries: int = 0
    start: Literal["warm", "cold"] = "warm"
    isolation: Isolation | None = None
    """None: `class` for a MultiProcContinuousTest, `test` for a test with our mark, else `session`."""
    parallel: bool | None = None
    """True: tests run at once even without `-j`. False: those of one file never do."""
    alone: bool = False
    lock: tuple[str, ...] = ()
    gpus: int | None = None
    """None: the test sees every inherited device."""
    gpu_share: int = 1
    strict_devices: bool = False
    check_rank_exits: bool = True
    """False: a rank that dies does not by itself fail the test."""
    preload: tuple[str, ...] = ()
    ignore_env: tuple[str, ...] = ()
    pytest_args: tuple[str, ...] = ()

    @property
    def import_limit(self) -> float:
        """The seconds that an import may take."""
        return self.import_timeout or max(self.timeout, 30.0)


@dataclass(frozen=True)
class Override:
    tests: tuple[str, ...]
    changes: Mapping[str, Any]
    """Validated values, by the field names of `Settings`."""


@dataclass(frozen=True)
class Suite:
    name: str
    root: Path
    tests: tuple[str, ...]
    exclude: tuple[str, ...] = ()
    matrix: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    settings: Settings = Settings()
    overrides: tuple[Override, ...] = ()
    description: str = ""
    manifest: Path | None = None
    """None for paths given on the command line."""
    shipped: bool = False
    places: Mapping[tuple[str, str], str] = field(default_factory=dict, compare=False)
    """The `file:line` of each pattern and of the root, by the key of the manifest and the text."""
    flags: Mapping[str, Any] = field(default_factory=dict)
    """The settings that the command line gives, which win over marks and overrides."""

    # No manifest can set the rest. They are for the suite that is read from PyTorch's `run_test.py`.
    with_matrix: frozenset[str] | None = None
    """The files that have the matrix's variants. None for all."""
    for_machine: Callable[[Machine], tuple[Override, ...]] | None = field(default=None, compare=False)
    """Gives further overrides."""
    folder: Path | None = None
    """The tests' current folder. None for that of the command."""
    skiplists: tuple[Skiplist, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def is_pytorchs(self) -> bool:
        """Its files are chosen by PyTorch's discovery, so it can have no typo and no orphan."""
        return bool(self.manifest and is_run_test(self.manifest))

    def place(self, key: str, text: str = "") -> str:
        """The start of a message about that part of the manifest. It is empty without a manifest."""
        return f"{self.places[key, text]}: " if (key, text) in self.places else ""


@dataclass(frozen=True)
class Source:
    """One test file in one variant: the unit that is imported and collected."""

    suite: Suite = field(compare=False)
    path: Path
    file: str
    """The path from the suite's root, as it stands in ids."""
    variant: Variant
    settings: Settings
    """The settings that hold for the whole file, with the placeholders in `env` filled in."""
    world_size: int | None = None
