"""What `python SCRIPT` and `python -m MODULE` set up, done in a process that is running already."""

import builtins
import ctypes
import gc
import inspect
import io
import linecache
import os
import runpy
import signal
import sys
from collections.abc import Sequence
from importlib.machinery import BuiltinImporter, PathFinder, SourceFileLoader
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from disttest.runner.protocol.requests import Command
from disttest.runner.worker.compat import hidden

_IONBF = 2
_first_main = sys.modules["__main__"]  # Kept, since its code is still running.


def open_streams(unbuffered: bool) -> None:
    """Open the standard streams anew. The old objects chose their buffering for other files."""
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        old = getattr(sys, f"__{name}__")
        direct = unbuffered and fd > 0
        binary: Any = open(fd, "wb" if fd else "rb", buffering=0 if direct else -1, closefd=False)  # noqa: SIM115
        (binary if direct else binary.raw).name = f"<{name}>"
        by_line = not unbuffered and (fd == 2 or binary.isatty())
        stream = io.TextIOWrapper(binary, old.encoding, old.errors, "\n", by_line, unbuffered)
        stream.mode = "w" if fd else "r"  # type: ignore[misc]
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
    if unbuffered:
        libc = ctypes.CDLL(None)
        libc.setvbuf(ctypes.c_void_p.in_dll(libc, "stdout"), None, _IONBF, ctypes.c_size_t(0))


def first_path(command: Command) -> list[str]:
    """What Python puts ahead of `sys.path` for this command."""
    if getattr(sys.flags, "safe_path", False):
        return []
    return [os.getcwd() if command.is_module else os.path.dirname(os.path.realpath(command.target))]


def shadowed_module(folders: Sequence[str]) -> str:
    """A module that is imported here, and that an import with these folders first would find elsewhere."""
    for folder in filter(os.path.isdir, folders):
        names = {name.partition(".")[0] for name in os.listdir(folder)} - {"__main__"}
        for name in names & {*sys.modules, *hidden.names(), "sitecustomize", "usercustomize"}:
            spec, known = PathFinder.find_spec(name, [folder]), getattr(hidden.find(name), "__file__", "")
            if spec and spec.origin and os.path.realpath(spec.origin) != os.path.realpath(known or ""):
                return spec.origin
    return ""


def _variables_of_modules() -> dict[str, dict[str, Any]]:
    """The variables of every module, read without making a lazy module load itself."""
    modules = ((name, each) for name, each in sys.modules.items() if issubclass(type(each), ModuleType))
    return {name: object.__getattribute__(module, "__dict__") for name, module in modules}


def note_files_of_modules(command: Command) -> None:
    """Fill `inspect`'s cache. torchrun often calls `inspect.stack`, which would search all modules."""
    files = {file: name for name, each in _variables_of_modules().items() if (file := each.get("__file__"))}
    main = getattr(find_spec(command.target), "origin", None) if command.is_module else command.target
    if main:
        files[os.path.join(os.getcwd(), main)] = "__main__"
    inspect.modulesbyfile.update(files | {"<string>": "", "<frozen runpy>": ""})


def run_main(command: Command) -> int:
    """Run the program. Returns its exit code, or the negated signal by which the process is to die."""
    main = sys.modules["__main__"] = sys.modules["__mp_main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __loader__=BuiltinImporter)
    if sys.version_info < (3, 14):
        vars(main)["__annotations__"] = {}
    # Since Python 3.13, tracebacks of the script's own `exec` would show the text of our `-c`.
    linecache.cache.pop("<string>", None)
    getattr(linecache, "_interactive_cache", {}).clear()
    sys.executable, sys.orig_argv = command.python, list(command.words)
    sys.argv = ["-m" if command.is_module else command.target, *command.arguments]
    try:
        if command.is_module:
            runpy._run_module_as_main(command.target)  # type: ignore[attr-defined]
        else:
            path = os.path.join(os.getcwd(), command.target)
            vars(main).update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
            with open(path, "rb") as file:
                source = file.read()
            exec(compile(source, path, "exec", dont_inherit=True), vars(main))
    except SystemExit as error:
        if error.code is None or isinstance(error.code, int):
            return (error.code or 0) & 0xFF
        print(error.code, file=sys.stderr)
        return 1
    except BaseException as error:
        raised = error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)
    else:
        return 0
    sys.excepthook(type(raised), raised, raised.__traceback__)
    return -signal.SIGINT if isinstance(raised, KeyboardInterrupt) else 1


def drop_main() -> None:
    """Drop the script's module, as an interpreter does at its end, so that its objects are finalised."""
    sys.modules["__main__"] = sys.modules["__mp_main__"] = _first_main
    gc.collect()
