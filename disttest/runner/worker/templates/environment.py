"""The variables that a template's imports read and wrote, and so fixed for all its forks."""

import contextlib
import os
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from types import FrameType
from typing import Any

from disttest.runner.protocol.events import StaleImport
from disttest.runner.protocol.imports import HARMLESS, NVML_CHECK, Imported, asks_for_one_thread
from disttest.runner.protocol.requests import Changes
from disttest.runner.worker.agent import agent
from disttest.runner.worker.compat import cpython, hidden, patches
from disttest.runner.worker.compat import torch as private
from disttest.runner.worker.compat.patches import Patch

# The loader and the interpreter read these as a process starts.
_READ_AT_START = ("LD_", "PYTHON", "MALLOC_", "GLIBC_TUNABLES", "LANG", "LC_", "TZ")
# Native code reads these as torch or numpy loads, where we cannot watch.
_READ_AT_LOAD = (
    *("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "GOTO_NUM_THREADS", "NPY_", "ONEDNN_", "DNNL_"),
    *("GLOG_", "ATEN_CPU_", "KINETO_", "PYTORCH_ALLOC_CONF", "TORCH_DISTRIBUTED_DEBUG"),
    *("TORCH_ALLOW_TF32_", "TORCH_BLAS_PREFER_", "TORCH_LINALG_PREFER_", "TORCH_ROCM_FA_PREFER_CK"),
    *("TORCH_SHOW_CPP_STACKTRACES", "TORCH_CUSTOM_TERMINATE", "TORCH_CPP_LOG_LEVEL", "MKLDNN_"),
)

_read: dict[str, str | None] = {}
_written: dict[str, str | None] = {}
_prefixes: list[str] = []
_read_at: dict[str, str] = {}
_at_load: list[str] = []
_read_by: dict[str, set[str]] = {}
_written_by: dict[str, set[str]] = {}
"""The variables that each module wrote as it was imported ahead. They are set when it is unhidden."""
_in_force: set[str] = set()
"""The written variables that every fork gets."""
set_at: dict[str, str] = {}
"""The `file:line` that has last set each variable in a test's process."""
is_stale = False


def imported(files: Mapping[str, str]) -> Imported:
    return Imported(_read, _written, tuple(_prefixes), files, _read_at)


def note_start(of_accelerators: Collection[str], torch: bool) -> None:
    """In the libraries: note the variables that the interpreter and native code read as they load."""
    _at_load.extend((*_READ_AT_LOAD, *of_accelerators) if torch else ())
    _prefixes.extend((*_READ_AT_START, *_at_load))
    _read.update((name, value) for name, value in os.environ.items() if name.startswith((*_prefixes,)))
    hidden.on_unhide.append(_on_unhide)


def _on_unhide(modules: Collection[str]) -> None:
    """Do what these modules' import would do now, or tell the runner that it would have gone otherwise."""
    global is_stale
    now = dict(os.environ)
    prefixes = tuple(_at_load) if "torch" in modules or "numpy" in modules else ()
    names = {name for module in _read_by.keys() & modules for name in _read_by[module]}
    names.update(name for name in _read if name.startswith(prefixes))
    read = Imported({name: _read.get(name) for name in names}, _written, prefixes)
    if agent.context.in_test and (changed := read.changed_variables(now, agent.context.ignore_env)):
        is_stale = True
        place = f"{set_at[changed[0]]} sets" if changed[0] in set_at else "the test changed"
        agent.tell(
            StaleImport(f"{place} {changed[0]} before the import of torch that reads it; export it instead")
        )
    change({name: _written[name] for module in _written_by.keys() & modules for name in _written_by[module]})
    if prefixes and asks_for_one_thread(now):
        private.use_one_thread()


def note_who_sets() -> None:
    def noting(original: Callable[..., None], name: bytes | str, *value: Any) -> None:
        text = os.fsdecode(name)
        if text != "PYTEST_CURRENT_TEST" and (place := cpython.place_of(cpython.caller(2))):
            set_at[text] = place
        original(name, *value)

    patches.apply(Patch.SET_VARIABLE, noting)


def _caller_of_environ() -> FrameType:
    frame = cpython.caller(2)
    while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc"):
        frame = frame.f_back
    return frame


def _note_read(name: str, value: str | None, frame: FrameType) -> None:
    if name in HARMLESS:
        return
    if module := hidden.current():
        _read_by.setdefault(module, set()).add(name)
    if name not in _read and name not in _written:
        _read[name], _read_at[name] = value, cpython.place_of(frame)


def _note_write(name: str, value: str | None) -> None:
    _written[name] = value
    (_written_by.setdefault(module, set()) if (module := hidden.current()) else _in_force).add(name)


def _watching(environ_type: Any) -> type:
    copying: deque[str] = deque()

    class Watched(environ_type):  # type: ignore[misc]
        def __iter__(self) -> Iterator[str]:
            copying.clear()
            if not hidden.current() and cpython.is_project_code(_caller_of_environ()):
                _prefixes.append("")
                return iter(list(super().__iter__()))
            # A library's copy of the whole environment fetches every key in turn, and depends on none.
            copying.extend(super().__iter__())
            return iter(list(copying))

        def __getitem__(self, name: str) -> Any:
            if copying and copying[0] == name:
                return super().__getitem__(copying.popleft())
            copying.clear()
            value = None
            try:
                return (value := super().__getitem__(name))
            finally:
                if isinstance(name, str):
                    _note_read(name, value, _caller_of_environ())

        def __setitem__(self, name: str, value: str) -> None:
            super().__setitem__(name, value)
            _note_write(name, value)

        def __delitem__(self, name: str) -> None:
            super().__delitem__(name)
            _note_write(name, None)

    return Watched


@contextlib.contextmanager
def watched() -> Iterator[None]:
    with without_starting_cuda(), patches.putting(Patch.ENVIRONMENT, _watching):
        yield
    if "" in _prefixes:
        _read.update((name, os.environ[name]) for name in os.environ.keys() - _read.keys() - _written.keys())


@contextlib.contextmanager
def without_starting_cuda() -> Iterator[None]:
    """Have torch count GPUs through NVML. PyTorch's harness would start the driver, which breaks forks."""
    chosen = NVML_CHECK in os.environ
    os.environ.setdefault(NVML_CHECK, "1")
    try:
        yield
    finally:
        if not chosen and NVML_CHECK not in _written:
            os.environ.pop(NVML_CHECK, None)


def change(changes: Changes) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def replace(environment: Mapping[str, str]) -> None:
    now = dict(os.environ)
    names = (name for name in {*now, *environment} if now.get(name) != environment.get(name))
    change({name: environment.get(name) for name in names})


def start_with(environment: Mapping[str, str]) -> None:
    """Give a fork its environment. What the imports have set wins, as it would in a new interpreter."""
    replace(environment)
    change({name: _written[name] for name in _in_force})
    set_at.clear()
    if tempfile := sys.modules.get("tempfile"):
        tempfile.tempdir = None  # type: ignore[attr-defined]
    if "torch" in sys.modules and asks_for_one_thread(environment):
        private.use_one_thread()
