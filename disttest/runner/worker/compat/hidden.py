"""Modules that a template has imported ahead, and that a fork sees only once it imports them.

While they are imported, each module's requests for others are noted. They are then taken out of
`sys.modules`. An import of one brings back just those that it would have imported in a new interpreter.
"""

import contextlib
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from disttest.runner.worker.compat.patches import Patch, putting

PACKAGES = ("torch", "functorch", "torchgen", "numpy", "pytest", "_pytest")
"""The packages that are hidden. Plugins are not, since pytest would import them a second time."""

_needs: defaultdict[str, set[str]] = defaultdict(set)
_importing = [""]
_hidden: dict[str, Any] = {}
_unasked: set[str] = set()
"""The modules, hidden or not, that no import in this process has yet led to."""
_children: defaultdict[str, list[str]] = defaultdict(list)
_detached: set[str] = set()
on_unhide: list[Callable[[Collection[str]], None]] = []
"""Functions to call with the modules that an import has just brought back."""


def current() -> str:
    """The module that is being imported ahead."""
    return _importing[-1]


def find(name: str) -> Any:
    """The module, hidden or not. None where it is not imported."""
    return sys.modules.get(name) or _hidden.get(name)


def names() -> Collection[str]:
    return _hidden.keys()


def _noting_imports(original: Callable[..., Any]) -> Callable[..., Any]:
    def noting(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        module = original(name, globals, locals, fromlist, level)
        needs = _needs[_importing[-1]]
        if fromlist:
            name = getattr(module, "__name__", name) if level else name
            needs.update([f"{name}.{each}" for each in fromlist])
        needs.add(name)
        return module

    return noting


def _noting_loads(original: Callable[..., Any]) -> Callable[..., Any]:
    def noting(name: str, *args: Any, **kwargs: Any) -> Any:
        _needs[_importing[-1]].add(name)
        _needs.setdefault(name, set())
        _importing.append(name)
        try:
            return original(name, *args, **kwargs)
        finally:
            _importing.pop()

    return noting


@contextlib.contextmanager
def importing_ahead() -> Iterator[None]:
    # Bring back all modules of an earlier layer, since the new ones may use any of them.
    _restore(list(_hidden))
    with putting(Patch.IMPORT, _noting_imports), putting(Patch.LOAD_MODULE, _noting_loads):
        yield
    _needs.pop("", None)
    _hide()


def _hide() -> None:
    _children.clear()
    unowned: list[str] = []
    for name in list(sys.modules):
        if name.partition(".")[0] in PACKAGES:
            _hidden[name] = sys.modules.pop(name)
            _children[name.rpartition(".")[0]].append(name)
            if name not in _needs:
                unowned.append(name)
                continue
        # A module that no import asked for was made by another: the next one in `sys.modules`.
        if unowned and name in _needs:
            _needs[name].update(unowned)
            _needs.update({each: {name} for each in unowned})
            unowned = []
    _unasked.update(_needs.keys() & {*sys.modules}, _hidden)
    for needs in _needs.values():
        needs &= _unasked
    if _HiddenFinder not in sys.meta_path:
        sys.meta_path.insert(0, _HiddenFinder)


def _restore(modules: Collection[str]) -> None:
    for name in modules:
        sys.modules.setdefault(name, _hidden.pop(name))
    for name in _detached.intersection(modules):
        parent, _, child = name.rpartition(".")
        _detached.remove(name)
        if parent in sys.modules:
            vars(sys.modules[parent])[child] = sys.modules[name]


def unhide(name: str) -> None:
    reached, waiting = set(), {name} & _unasked
    while waiting:
        reached |= waiting
        parents = {each.rpartition(".")[0] for each in waiting}
        waiting = (parents.union(*(_needs.get(each, ()) for each in waiting)) & _unasked) - reached
    _unasked.difference_update(reached)
    # Restore them in their first order, in which some libraries search `sys.modules`.
    _restore(found := [each for each in _hidden if each in reached])
    # A package has no attribute for a submodule that nobody has imported.
    for parent in found:
        for each in _children.get(parent, ()):
            child = each.rpartition(".")[2]
            if each in _hidden and vars(sys.modules[parent]).get(child) is _hidden[each]:
                del vars(sys.modules[parent])[child]
                _detached.add(each)
    for listener in on_unhide:
        listener(reached)


class _HiddenFinder:
    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        if name not in _hidden:
            return None
        # Give the real location, since libraries look for torch by its spec without importing it.
        known = getattr(_hidden[name], "__spec__", None)
        spec = ModuleSpec(name, cls, origin=known and known.origin)  # type: ignore[arg-type]
        if known:
            spec.submodule_search_locations = known.submodule_search_locations
            spec.has_location = known.has_location
        return spec

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        return None

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        """Put the real module in `sys.modules`, from where the import takes its result."""
        name = module.__name__
        if name in _hidden:
            sys.modules[name] = _hidden[name]
            unhide(name)

    @staticmethod
    def get_code(name: str) -> Any:
        """`python -m` asks the loader for this."""
        return find(name).__spec__.loader.get_code(name)
