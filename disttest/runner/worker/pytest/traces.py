"""Which of the traced skips a collected test is under, from the objects that pytest made it of.

`lifting.trace` has tagged each skip's mark, and the function or class that its decorator returned. A skip in
a body has left its tag among the function's variables.
"""

import builtins
import inspect
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import pytest

from disttest.core.installed import is_installed
from disttest.runner.protocol.edited_files import TAG, TRACE
from disttest.runner.protocol.events import TracedItem
from disttest.runner.worker.compat.pytest import UNITTEST_FLAGS, parameters_of
from disttest.runner.worker.pytest.cases import Cases

_SKIPPING_MARKS = ("skip", "skipif", "xfail")
_SET_UP_OF_CLASS = ("setUp", "setUpClass", "setup_method", "setup_class")
_SET_UP_OF_MODULE = ("setUpModule", "setup_module")


def traces_of(items: Sequence[pytest.Item], kept: Container[int], cases: Cases) -> tuple[TracedItem, ...]:
    """The skips that each test is under, while skips are traced. `kept` has the ids of the selected items."""
    if not hasattr(builtins, TRACE):
        return ()
    clean: dict[tuple[type, ...], dict[int, object]] = defaultdict(dict)
    traced = []
    for item in items:
        holders = [node.obj for node in reversed(item.listchain()) if isinstance(node, pytest.Class)]
        classes = tuple(base for cls in holders for base in cls.__mro__)
        function = getattr(item, "function", None)
        marks = list(item.iter_markers())
        starts = [function, *parameters_of(item).values(), *_members(classes, _SET_UP_OF_CLASS)]
        starts += _members([getattr(item, "module", None)], _SET_UP_OF_MODULE)
        tags = _tags(name for each in (*marks, *classes) for name in _own(each))
        tags |= _reached(starts, classes, clean[classes])
        state = f"{id(item) in kept} {_state(marks, function, classes)}"
        traced.append(TracedItem(cases.of(item), tuple(sorted(tags)), state))
    return tuple(traced)


def _state(marks: Iterable[pytest.Mark], function: Any, classes: Sequence[type]) -> str:
    """A text of all that decides ahead whether a test is skipped. Imports of the same source agree on it."""
    code = function.__code__ if isinstance(function, FunctionType) else None
    skipping = [
        (mark.name, [each for each in (*mark.args, *mark.kwargs.values()) if isinstance(each, bool)])
        for mark in marks
        if mark.name in _SKIPPING_MARKS
    ]
    flags = [bool(each) for each in _members((function, *classes), UNITTEST_FLAGS)]
    return f"{code and (code.co_filename, code.co_name)} {sorted(skipping)} {flags}"


def _reached(starts: Iterable[Any], classes: Sequence[type], clean: dict[int, object]) -> set[int]:
    """The tags of all that these may call. `clean` has what is known to lead to none, and gains more."""
    tags: set[int] = set()
    seen: dict[int, object] = {}
    todo = list(starts)
    while todo:
        thing = todo.pop()
        if id(thing) in seen or id(thing) in clean:
            continue
        kind = type(thing)
        if kind in (list, tuple, set, frozenset):
            todo += thing
        elif kind is dict:
            todo += thing.values()
        elif kind in (MethodType, staticmethod, classmethod):
            todo.append(thing.__func__)
        elif kind is partial:
            todo += (thing.func, thing.args, thing.keywords)
        elif kind is FunctionType:
            tags |= _tags(thing.__code__.co_varnames)
            todo += _used_by(thing, classes)
        elif not callable(thing) or issubclass(kind, type):
            continue
        seen[id(thing)] = thing
        tags |= _tags(_own(thing))
        todo += _members([thing], ["__wrapped__"])
    clean.update({} if tags else seen)
    return tags


def _used_by(function: FunctionType, classes: Sequence[type]) -> list[Any]:
    """The objects that a function holds or names: in its module, in the test's class, or inside those."""
    used = [function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        try:
            used.append(cell.cell_contents)
        except ValueError:  # The variable has no value yet.
            continue
    code = function.__code__
    if is_installed(code.co_filename) and all(cls.__module__ != function.__module__ for cls in classes):
        return used
    names, strings = _words_in(code)
    # As in `getattr(self, f"test_{name}")`.
    beginnings = tuple(each for each in strings if each.startswith("test_")) if "getattr" in names else ()
    names |= strings
    used += (function.__globals__[name] for name in names if name in function.__globals__)
    spaces: list[Any] = [*classes, *used]
    seen = set()
    for space in spaces:
        if issubclass(type(space), type | ModuleType) and id(space) not in seen:
            seen.add(id(space))
            begun = [name for name in _own(space) if str(name).startswith(beginnings)] if beginnings else []
            members = list(_members([space], (*names, *begun)))
            used += members
            spaces += (*members, *(inspect.getmro(space) if issubclass(type(space), type) else ()))
    return used


@cache
def _words_in(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The names of its globals and attributes, and its strings, which `getattr` may take for names."""
    names: set[str] = set()
    strings: set[str] = set()
    constants: list[object] = [code]
    for constant in constants:
        if isinstance(constant, str):
            strings.add(constant)
        elif isinstance(constant, tuple | frozenset):
            constants += constant
        elif isinstance(constant, CodeType):
            names.update(constant.co_names)
            constants += constant.co_consts
    return frozenset(names), frozenset(strings)


def _members(spaces: Iterable[Any], names: Sequence[str]) -> Iterator[Any]:
    return (own[name] for own in map(_own, spaces) for name in names if name in own)


def _own(thing: Any) -> Any:
    """An object's attributes, read without running any of the project's code, as `vars` would for a proxy."""
    try:
        return (type if issubclass(type(thing), type) else object).__getattribute__(thing, "__dict__")
    except (AttributeError, TypeError):
        return {}


def _tags(names: Iterable[object]) -> set[int]:
    return {int(name.removeprefix(TAG)) for name in names if isinstance(name, str) and name.startswith(TAG)}
