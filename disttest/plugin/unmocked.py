"""Importing our code in the middle of a test, which may have mocked any part of the standard library."""

import contextlib
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any


class Unmocked:
    """Remembers the standard library as it is now."""

    def __init__(self) -> None:
        self._finders = list(sys.meta_path)
        self._modules = {
            name: module
            for name, module in list(sys.modules.items())
            if name.partition(".")[0] in sys.stdlib_module_names and isinstance(module, ModuleType)
        }
        self._contents = [(vars(module), dict(vars(module))) for module in self._modules.values()]
        self._imported: dict[str, ModuleType] = {}

    @contextlib.contextmanager
    def importing(self) -> Iterator[None]:
        """Put its modules and their functions back for the length of the `with`."""
        usual: list[tuple[dict[str, Any], str, Any]] = [
            (sys.modules, *each) for each in self._modules.items()
        ]
        usual.append((vars(sys), "meta_path", self._finders))
        for space, contents in self._contents:
            usual += [(space, name, each) for name, each in contents.items() if _is_fixed(each)]
        changed = [
            (space, name, each, space[name])
            for space, name, each in usual
            if space.get(name, each) is not each
        ]
        before = set(sys.modules)
        for space, name, each, _ in changed:
            space[name] = each
        try:
            yield
        finally:
            for space, name, _, mock in changed:
                space[name] = mock
            self._imported = {name: sys.modules[name] for name in sys.modules.keys() - before}

    def keep_imported(self) -> None:
        """A test that has restored `sys.modules` has dropped those imports, which hold our patches."""
        for name, module in self._imported.items():
            sys.modules.setdefault(name, module)


def _is_fixed(value: object) -> bool:
    """Whether only a mock would change it, as a function or `sys.platform`, but not `sys.stdout`."""
    return callable(value) or type(value) in (ModuleType, str)
