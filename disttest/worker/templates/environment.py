"""The variables that a template's imports read, and so froze for all its forks."""

import contextlib
import os
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from disttest.protocol.launch import STACKS_VARIABLE
from disttest.protocol.requests import Changes
from disttest.worker.compat import cpython
from disttest.worker.templates.callers import is_project_code

# Read by the loader, the interpreter or native code, where we cannot watch.
_READ_AT_LOAD = (
    *("LD_", "PYTHON", "MALLOC_", "OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "GLOG_", "ATEN_CPU_"),
    *("TORCH_DISTRIBUTED_DEBUG", "TORCH_CPP_LOG_LEVEL", "PYTORCH_ALLOC_CONF"),
)
_NVML_CHECK = "PYTORCH_NVML_BASED_CUDA_CHECK"
# These differ from test to test by our own doing, or by pytest's.
_HARMLESS = {
    "TMPDIR",
    "PYTEST_CURRENT_TEST",
    "PYTEST_VERSION",
    "PYTHONBREAKPOINT",
    _NVML_CHECK,
    STACKS_VARIABLE,
}


@dataclass
class Variables:
    """What the imports of one layer did with the environment."""

    read: dict[str, str | None] = field(default_factory=dict)
    written: dict[str, str] = field(default_factory=dict)
    copied: bool = False
    """The project's own code took the whole environment, so a variable that was absent counts too."""

    def changed(self, env: Mapping[str, str], ignored: Collection[str] = ()) -> list[str]:
        """The variables for which `env` would have given these imports another value."""
        absent = dict.fromkeys(env.keys() - _HARMLESS) if self.copied else {}
        return sorted(
            name
            for name, value in {**absent, **self.read}.items()
            if env.get(name) not in (value, self.written.get(name, value)) and name not in ignored
        )

    def add(self, later: "Variables") -> None:
        self.read = {**later.read, **self.read}
        self.written.update(later.written)
        self.copied |= later.copied


libraries = Variables()
"""Of everything that this process imported before any test module."""
read_at_load: list[str] = []
_at_load: dict[str, str] = {}


def note_start(of_accelerators: Collection[str]) -> None:
    """In a new interpreter, with the starts of further variables that native code reads."""
    read_at_load[:] = dict.fromkeys((*_READ_AT_LOAD, *of_accelerators))
    _at_load.update((name, value) for name, value in os.environ.items() if name.startswith((*read_at_load,)))


def changed_for_libraries(env: Mapping[str, str], ignored: Collection[str] = ()) -> list[str]:
    starts = tuple(read_at_load)
    names = {name for name in (*env, *_at_load) if name.startswith(starts)} - _HARMLESS
    native = Variables({name: _at_load.get(name) for name in names}, libraries.written)
    return sorted({*native.changed(env, ignored), *libraries.changed(env, ignored)})


def accept_at_load(name: str) -> None:
    """Note that the variable's present value has been put into effect by other means."""
    if name in os.environ:
        _at_load[name] = os.environ[name]
        if name in libraries.read:
            libraries.read[name] = os.environ[name]


def _caller_of_environ() -> FrameType:
    frame = cpython.caller(2)
    while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc"):
        frame = frame.f_back
    return frame


@contextlib.contextmanager
def watched(variables: Variables, on_read: Callable[[str], None] = lambda name: None) -> Iterator[None]:
    """Record the variables that imports use, and keep them from initialising CUDA, which breaks fork."""
    environ_type: Any = type(os.environ)
    copying: deque[str] = deque()

    class Watched(environ_type):  # type: ignore[misc]
        def __iter__(self) -> Iterator[str]:
            if variables is not libraries and is_project_code(_caller_of_environ()):
                variables.copied = True
                self.get("RANK")
                return iter(list(super().__iter__()))
            # A library's copy of the whole environment fetches every key in turn, and depends on none.
            copying.clear()
            copying.extend(super().__iter__())
            return iter(list(copying))

        def __getitem__(self, name: str) -> Any:
            if copying and copying[0] == name:
                return super().__getitem__(copying.popleft())
            copying.clear()
            if isinstance(name, str) and name not in variables.read and name not in _HARMLESS:
                on_read(name)
                variables.read[name] = None
                variables.read[name] = super().__getitem__(name)
            return super().__getitem__(name)

        def __setitem__(self, name: str, value: str) -> None:
            super().__setitem__(name, value)
            variables.written[name] = value

    chosen = _NVML_CHECK in os.environ
    os.environ.setdefault(_NVML_CHECK, "1")
    os.environ.__class__ = Watched
    try:
        yield
    finally:
        os.environ.__class__ = environ_type
        if not chosen and _NVML_CHECK not in variables.written:
            os.environ.pop(_NVML_CHECK, None)


def change(changes: Changes) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if "TMPDIR" in changes and (tempfile := sys.modules.get("tempfile")):
        tempfile.tempdir = None  # type: ignore[attr-defined]


def replace(environment: Mapping[str, str]) -> None:
    now = dict(os.environ)
    change(
        {
            name: environment.get(name)
            for name in {*now, *environment}
            if now.get(name) != environment.get(name)
        }
    )
