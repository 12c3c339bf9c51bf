"""Whose code is calling, for the watchers of an import."""

import sys
from types import FrameType

from disttest.support.origins import is_installed


def is_project_code(frame: FrameType) -> bool:
    """torch may be a checkout too, but is not what is being tested."""
    is_ours = frame.f_globals.get("__name__", "").partition(".")[0] in ("torch", "disttest")
    return not is_ours and not is_installed(frame.f_code.co_filename)


def is_for_project(frame: FrameType | None, through: tuple[str, ...] = ()) -> bool:
    """Whether the project asked for this, directly or through the standard library and those packages."""
    while frame is not None:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if "importlib" in package:
            return False  # Some library's own import.
        if package not in sys.stdlib_module_names and package not in through:
            return is_project_code(frame)
        frame = frame.f_back
    return False
