"""What a template's imports took from their surroundings, and whether another start would differ."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from disttest.runner.protocol.file_notes import version_of
from disttest.runner.protocol.names import STACKS_VARIABLE

NVML_CHECK = "PYTORCH_NVML_BASED_CUDA_CHECK"
THREADS = "OMP_NUM_THREADS"
# These may differ freely: we or pytest set them for each test, or a fork puts them into effect itself.
HARMLESS = frozenset(
    {"TMPDIR", "PYTEST_CURRENT_TEST", "PYTEST_VERSION", "PYTHONBREAKPOINT", NVML_CHECK, STACKS_VARIABLE}
    | {"PYTHONPATH", "PYTHONUNBUFFERED"}
)
_listdir = os.listdir  # Bound now, since tests replace it with mocks.


@dataclass(frozen=True)
class Imported:
    """The variables and files that the imports of a template, and of all above it, have used."""

    read: Mapping[str, str | None] = field(default_factory=dict)
    written: Mapping[str, str | None] = field(default_factory=dict)
    prefixes: tuple[str, ...] = ()
    """Every variable that starts with one of these counts as read, even if it was not set."""
    files: Mapping[str, str] = field(default_factory=dict)
    """The `version_of` each path that was read. The path of a listed folder ends in `LISTED`."""
    places: Mapping[str, str] = field(default_factory=dict)
    """The `file:line` that read each variable."""

    def changed_variables(self, env: Mapping[str, str], ignored: Collection[str] = ()) -> list[str]:
        """The variables for which `env` would have given these imports another value."""
        names = {*self.read, *(name for name in env if name.startswith(self.prefixes))} - HARMLESS
        return sorted(name for name in names if name not in ignored and not self._is_alike(name, env))

    def changed_file(self) -> str:
        return next((path for path, version in self.files.items() if version_of(path) != version), "")

    def _is_alike(self, name: str, env: Mapping[str, str]) -> bool:
        was, now = self.read.get(name), env.get(name)
        if now in (was, self.written.get(name, was)):
            return True
        if name == "LD_LIBRARY_PATH":  # `import cv2` adds a folder that holds no library.
            return _library_folders(was) == _library_folders(now)
        return name == THREADS and was is None and asks_for_one_thread(env)


def asks_for_one_thread(env: Mapping[str, str]) -> bool:
    """Whether `env` limits OpenMP as torchrun does. A fork can obey that even after torch's import."""
    return env.get(THREADS) == "1" and "MKL_NUM_THREADS" not in env


def _library_folders(search_path: str | None) -> list[str]:
    def has_library(folder: str) -> bool:
        try:
            return any(name.startswith("lib") and ".so" in name for name in _listdir(folder or "."))
        except (OSError, ValueError):
            return "$" in folder  # The loader fills in names such as $ORIGIN.

    return list(filter(has_library, dict.fromkeys(search_path.split(":") if search_path else ())))
