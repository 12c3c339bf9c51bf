"""Whose code is calling, for the watchers of an import."""

import os
import sys
from types import FrameType

from disttest.core.installed import is_installed


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def is_project_code(frame: FrameType) -> bool:
    """Whether the frame is the project's. torch may be a checkout too, but is not what is being tested."""
    return _package(frame) not in ("torch", "disttest") and not is_installed(frame.f_code.co_filename)


def is_for_project(frame: FrameType | None) -> bool:
    """Whether the project asked for this, directly or through the standard library."""
    # Past importlib, it is some library's own import.
    while frame is not None and "importlib" not in _package(frame):
        if _package(frame) not in sys.stdlib_module_names:
            return is_project_code(frame)
        frame = frame.f_back
    return False


def place_of(frame: FrameType | None) -> str:
    """The `file:line` from which a call came, past the standard library, pytest and us."""
    while frame and (_package(frame) in sys.stdlib_module_names or _package(frame) == "_pytest"):
        frame = frame.f_back
    if frame is None or _package(frame) == "disttest":
        return ""
    folder, name = os.path.split(frame.f_code.co_filename)
    name = f"{os.path.basename(folder)}/{name}" if name == "__init__.py" else name
    return f"{name}:{frame.f_lineno}"
