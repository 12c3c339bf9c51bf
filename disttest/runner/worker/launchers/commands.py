"""Reading a command line: whether it runs a script or a module in this very Python, and which."""

import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence

from disttest.runner.protocol.requests import Command

_LAUNCH_MODULES = ("torch.distributed.run", "torch.distributed.launch")
# pip writes the second form where the interpreter's path is too long for the first.
_INTERPRETER = re.compile(r"#!(?:/bin/sh\n'''exec' \"?([^\"\n]+)\"? \"\$0\" \"\$@\"|(/\S+))\n")


def read(words: Sequence[str], env: Mapping[str, str], folder: str) -> Command | None:
    """The command, or None for another program, another Python, or an option of Python's other than `-u`."""
    if not words:
        return None
    search = os.pathsep.join(os.path.join(folder, each) for each in os.get_exec_path(env))
    program = words[0] if os.sep in words[0] else shutil.which(words[0], path=search)
    if not program or not os.access(path := os.path.join(folder, program), os.X_OK):
        return None
    if _is_our_python(path):
        return _of_python(os.path.abspath(path), words, folder)
    found = _INTERPRETER.match(beginning(path))
    if found and _is_our_python(python := found[1] or found[2]):
        return _of_python(python, [python, program, *words[1:]], folder)
    return None


def _of_python(python: str, words: Sequence[str], folder: str) -> Command | None:
    unbuffered = list(words[1:2]) == ["-u"]
    match words[1 + unbuffered :]:
        case ["-m", module, *arguments]:
            return Command(python, tuple(words), module, tuple(arguments), True, unbuffered)
        case [script, *arguments] if not script.startswith("-") and not script.endswith(
            (".pyc", ".pyz", ".zip")
        ):
            path = os.path.join(folder, script)
            if os.path.isfile(path) and os.access(path, os.R_OK):
                return Command(python, tuple(words), script, tuple(arguments), False, unbuffered)
    return None


def may_be_torchrun(words: Sequence[str]) -> bool:
    """A quick check that opens no file, since a test that runs other commands may have mocked them."""
    return any(os.path.basename(word) in ("torchrun", *_LAUNCH_MODULES) for word in words[:4])


def is_torchrun(command: Command, folder: str) -> bool:
    if command.is_module:
        return command.target in _LAUNCH_MODULES
    path = os.path.join(folder, command.target)
    return os.path.basename(path) == "torchrun" and _LAUNCH_MODULES[0] in beginning(path)


def beginning(path: str, size: int = 4096) -> str:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return ""
    with open(path, errors="replace") as file:
        return file.read(size)


def _is_our_python(path: str) -> bool:
    """Whether it is this Python. Virtual environments share a binary, so the folder must match too."""
    try:
        return os.path.samefile(path, sys.executable) and os.path.samefile(
            os.path.dirname(path), os.path.dirname(sys.executable)
        )
    except OSError:
        return False
