"""Under `bisect`, has Python import the worktree's code wherever it would import that of the user's checkout.

It changes what the finders find, so it does not matter how the project was installed. `sitecustomize.py`
loads it into any Python 3, so it imports nothing of disttest.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from typing import Any

_PACKAGES = {"site-packages", "dist-packages"}


class Redirect:
    """`copies` has the folders in which to look for a package of which a copy is installed."""

    def __init__(self, checkout: str, worktree: str, copies: "dict[str, list[str]]") -> None:
        self._checkout, self._worktree, self._copies = checkout + os.sep, worktree, copies
        # An environment may lie inside the checkout. Where it shares a folder with the project, as after
        # `python -m venv .`, only its libraries are not the project's.
        self._installed: tuple[str, ...] = ()
        prefixes = [each for each in (sys.prefix, sys.base_prefix) if not os.path.exists(self.moved(each))]
        folders = (os.path.realpath(each) + os.sep for each in (*prefixes, os.path.dirname(os.__file__)))
        self._installed = tuple(each for each in folders if each.startswith(self._checkout))

    def moved(self, path: str) -> str:
        real = os.path.realpath(path) + os.sep
        below = real[len(self._checkout) :]
        is_installed = real.startswith(self._installed) or _PACKAGES.intersection(below.split(os.sep))
        if is_installed or not real.startswith(self._checkout):
            return path
        return os.path.normpath(os.path.join(self._worktree, below))

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> "ModuleSpec | None":
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        finds = (each.find_spec(name, path, target) for each in later if hasattr(each, "find_spec"))
        spec = next(filter(None, finds), None)
        if spec and isinstance(folders := spec.submodule_search_locations, list) and not spec.has_location:
            folders[:] = map(self.moved, folders)  # A namespace package.
        if not (spec and spec.has_location and spec.origin) or name.partition(".")[0] == "disttest":
            return spec
        origin, is_package = self.moved(spec.origin), spec.submodule_search_locations is not None
        if origin != spec.origin:
            folder = os.path.dirname(origin)
            if os.path.exists(origin):
                return spec_from_file_location(name, origin)
            found = PathFinder.find_spec(name, [os.path.dirname(folder) if is_package else folder])
        elif name in self._copies and not origin.startswith(self._worktree):
            found = PathFinder.find_spec(name, self._copies[name])
        else:
            return spec
        if not (found and found.origin):
            raise ModuleNotFoundError(
                f"No module named {name!r} in this commit; must --setup build it?", name=name
            )
        return found


def install(checkout: str, worktree: str, copies: "dict[str, list[str]]") -> None:
    redirect = Redirect(checkout, worktree, copies)
    # A folder that is in no commit may hold links to the project's files, as in a strict editable install.
    unmatched = [
        each for each in sys.path if os.path.exists(each) and not os.path.exists(redirect.moved(each))
    ]
    sys.path[:] = [*map(redirect.moved, sys.path), *unmatched]
    sys.meta_path.insert(0, redirect)
